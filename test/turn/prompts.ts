/** Builds the prompt of a Chat Completions request, in this thread. */
import { JsonBody } from '../../src/api/body.js';
import { conversationOf } from '../../src/api/chat/conversation.js';
import { chatSchema } from '../../src/api/chat/schema.js';
import { DEFAULT_LIMITS } from '../../src/turn/limits.js';
import { PromptBuilder } from '../../src/turn/prompt/builder.js';
import { rehearse } from '../../src/turn/prompt/rehearsal.js';
import { controlTokens } from '../support/server/templates.js';

export const promptDate = new Date(2026, 0, 5).getTime();

export function promptsOf(template: string, control = controlTokens) {
  const addedTokens = control.map((text) => ({ text, control: true }));
  const builder = new PromptBuilder({ template, addedTokens, bosToken: '<s>', eosToken: '</s>', think: true });
  /** `splices` gives the preamble of each turn on record. Its ids come out as ⟦turn⟧. */
  const build = (request: object | string, splices: Record<number, string> = {}) => {
    const body = new JsonBody(typeof request === 'string' ? request : JSON.stringify(request), DEFAULT_LIMITS);
    const conversation = conversationOf(body.parse(chatSchema), body);
    const turns = new Map(Object.entries(splices).map(([turn, preamble]) => [Number(turn), { preamble }]));
    const built = builder.build({ conversation, date: promptDate, splices: turns });
    return { ...built, text: built.parts.map((part) => part.text ?? `⟦${part.turn}⟧`).join('') };
  };
  return Object.assign(build, { builder, notes: () => rehearse(builder) });
}

export const system = (content: string) => ({ role: 'system', content });
export const assistant = (content: string | null, more = {}) => ({ role: 'assistant', content, ...more });
export const result = (id: string, content: string) => ({ role: 'tool', tool_call_id: id, content });

/** Each name is also its call's id. */
export const calling = (...names: string[]) =>
  assistant(null, {
    tool_calls: names.map((id) => ({ id, type: 'function', function: { name: id, arguments: '{}' } })),
  });
