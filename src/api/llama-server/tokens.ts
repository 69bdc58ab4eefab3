/** The routes that show a model's tokens and prompts, and generate nothing. */
import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import type { Segment } from '../../../proto/generated/worker.js';
import { invalidValue, limitExceeded } from '../../turn/errors.js';
import { promptOf, type TurnService } from '../../turn/service.js';
import { conversationOf } from '../chat/conversation.js';
import { chatSchema } from '../chat/schema.js';
import type { Call, Reply, Route } from '../route.js';
import { mostTokensOf, spell, tokenize } from '../worker-calls.js';

const model = z.string().nullish();
const flag = z.boolean().nullish();

export const tokenizeSchema = z.object({
  model,
  content: z.union(
    [z.string(), z.array(z.union([z.string(), z.uint32()]))],
    'Expected text, or a list of texts and ids',
  ),
  add_special: flag,
  parse_special: flag,
  with_pieces: flag,
});

export const detokenizeSchema = z.object({ model, tokens: z.array(z.uint32()) });

function checkIds(service: TurnService, ids: number[], param: string): void {
  const [{ tokenCount }, most] = [service.facts, mostTokensOf(service)];
  if (ids.length > most) throw limitExceeded(param, `${param} has more than the limit of ${most} tokens.`);
  const unknown = ids.find((id) => id >= tokenCount);
  if (unknown === undefined) return;
  throw invalidValue(param, `${param} has the token id ${unknown}, but ids go from 0 to ${tokenCount - 1}.`);
}

const textOf = async (service: TurnService, ids: number[], signal: AbortSignal): Promise<string> =>
  Buffer.concat(await spell(service, ids, signal)).toString();

async function toTokens(call: Call): Promise<Reply> {
  const body = await call.body();
  body.limitLength('content', call.limits.messages, '--max-messages');
  const fields = body.parse(tokenizeSchema);
  const service = await call.lease(fields.model);
  const parts = [fields.content].flat();
  const texts = parts.map((part, at) => ({
    text: typeof part === 'string' ? part : '',
    parsesControls: fields.parse_special ?? true,
    addBos: at === 0 && (fields.add_special ?? false),
  }));
  const encoded = await tokenize(service, texts, 'content', call.signal);
  const ids = parts.flatMap((part, at) => (typeof part === 'number' ? part : (encoded[at] as number[])));
  checkIds(service, ids, 'content');
  if (!fields.with_pieces) return { json: { tokens: ids } };
  const pieces = await spell(service, ids, call.signal);
  const tokens = pieces.map((bytes, at) => ({ id: ids[at], piece: isUtf8(bytes) ? bytes.toString() : [...bytes] }));
  return { json: { tokens } };
}

async function toText(call: Call): Promise<Reply> {
  const { model, tokens } = (await call.body()).parse(detokenizeSchema);
  const service = await call.lease(model);
  checkIds(service, tokens, 'tokens');
  return { json: { content: await textOf(service, tokens, call.signal) } };
}

async function applyTemplate(call: Call): Promise<Reply> {
  const body = await call.body();
  body.limitLength('messages', call.limits.messages, '--max-messages');
  body.limitLength('tools', call.limits.tools, '--max-tools');
  const fields = body.parse(chatSchema);
  const service = await call.lease(fields.model);
  const { segments } = await promptOf(service, conversationOf(fields, body), undefined, call.signal);
  const spelled = ({ content }: Segment): string | Promise<string> => {
    if (content?.$case === 'ids') return textOf(service, content.value.ids, call.signal);
    return (content?.$case === 'image' ? service.facts.vision?.placeholder : content?.value) ?? '';
  };
  return { json: { prompt: (await Promise.all(segments.map(spelled))).join('') } };
}

export const tokenRoutes: Route[] = [
  { method: 'POST', path: '/tokenize', handle: toTokens },
  { method: 'POST', path: '/detokenize', handle: toText },
  { method: 'POST', path: '/apply-template', handle: applyTemplate },
];
