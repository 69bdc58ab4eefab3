import type { TurnService } from '../../turn/service.js';
import { newId } from '../ids.js';
import { openClientCall } from './call-items.js';
import { keepGenerated } from './history.js';
import { type PassCounts, usageOf } from './object.js';
import type { Order } from './order.js';
import { Pass } from './pass.js';
import { Prompter } from './prompter.js';
import { sealReasoning } from './reasoning-token.js';
import type { Outcome, ResponseWriter } from './writer.js';

export interface Making {
  service: TurnService;
  order: Order;
  writer: ResponseWriter;
  signal: AbortSignal;
  /** The request is known to be valid. What is thrown before this is its refusal. */
  accept(): void;
}

/** Writes a response's output. */
export async function runPasses({ service, order, writer, signal, accept }: Making): Promise<Outcome> {
  const { fields, response, toolbox, reading } = order;
  const toolChoice = toolbox.choose(fields.tool_choice);
  const seals = !response.store || fields.include?.includes('reasoning.encrypted_content');
  const maxTokens = fields.max_output_tokens ?? undefined;
  const turn = await new Prompter(service, order, signal).start({
    output: [],
    tools: toolbox.all,
    toolChoice,
    maxTokens,
  });
  accept();
  const { isCut, stats, splice } = await new Pass({
    writer,
    mayCall: toolChoice.mode !== 'none' && (toolChoice.only ?? toolbox.all).length > 0,
    seal: (text) => (seals ? sealReasoning(text, reading.secret) : undefined),
    openCall: (name, id) => openClientCall(writer, toolbox.get(name), id),
  }).write(turn);
  const pass = newId('pass');
  for (const entry of writer.entries) entry.pass = pass;
  if (splice) keepGenerated(writer.entries, splice, reading);
  const counts: PassCounts[] = [stats];
  response.usage = usageOf(counts);
  response.timings = stats.timings;
  return { status: isCut ? 'incomplete' : 'completed' };
}
