/** The responses that are no reply, and so need no tool loop. */
import type { PassRequest } from '../../../tools/loop.js';
import { RequestError } from '../../../turn/errors.js';
import type { ReplyEvent } from '../../../turn/events.js';
import type { Turn } from '../../../turn/run-turn.js';
import { sealText } from '../items/sealed-text.js';
import { usageOf } from '../output/object.js';
import type { ResponseWriter } from '../output/writer.js';
import type { ResponseRequest } from '../request/request.js';

const LONGEST_SUMMARY = 4096;

/** Starts a pass with these changes, and accepts the request. */
type Start = (changes: Partial<PassRequest>) => Promise<Turn>;

async function finishOf(turn: Turn, { response }: ResponseWriter): Promise<ReplyEvent & { kind: 'finish' }> {
  for await (const { events } of turn.events) {
    const finish = events.find((event) => event.kind === 'finish');
    if (!finish) continue;
    response.usage = usageOf([finish.stats]);
    response.timings = finish.stats.timings;
    return finish;
  }
  throw new Error('a turn ended without its finish');
}

export async function warmUp(writer: ResponseWriter, start: Start): Promise<void> {
  await finishOf(await start({ maxTokens: 0 }), writer);
}

export async function writeCompaction(request: ResponseRequest, writer: ResponseWriter, start: Start): Promise<void> {
  const { service, fields, reading } = request;
  const maxTokens = fields.max_output_tokens ?? Math.min(LONGEST_SUMMARY, Math.ceil(service.facts.maxContext / 8));
  const { reply } = await finishOf(await start({ maxTokens, toolChoice: { mode: 'none' } }), writer);
  const summary = reply.content.trim() || reply.reasoning.trim();
  // The client would throw its history away for it.
  if (summary === '') throw new RequestError(500, 'generation_failed', 'The model wrote no summary.');
  writer.add('compaction', { encrypted_content: sealText(summary, reading.secret) });
  writer.done();
}
