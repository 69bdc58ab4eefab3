/** What `/api/chat` and `/api/generate` share in reading a request. */
import type { ResponseFormat } from '../../dialects/contract.js';
import type { Conversation, Message, Tool } from '../../turn/conversation.js';
import { invalidValue, unsupportedParameter } from '../../turn/errors.js';
import { jsonObject } from '../../turn/json.js';
import type { TurnRequest } from '../../turn/request.js';
import { chatOf, type TurnService } from '../../turn/service.js';
import type { JsonBody } from '../body.js';
import { schemaFormat } from '../formats.js';
import { decodingOf, generationOf } from '../openai/request.js';
import type { TurnFields } from './schema.js';

const SWITCH = 'enable_thinking';

export function formatOf({ format }: TurnFields, body: JsonBody): ResponseFormat | undefined {
  if (!format) return undefined;
  return format === 'json' ? { type: 'json_object', param: 'format' } : schemaFormat(body, ['format']);
}

/** Without `think`, a model thinks if it can, unless the server's flags say otherwise. */
function thinkingOf(
  { think }: TurnFields,
  service: TurnService,
): Pick<Conversation, 'reasoningEffort' | 'templateVariables' | 'returnReasoning'> {
  const variables = Object.keys(chatOf(service).dialect.effortVariables('medium'));
  if (think && variables.length === 0) {
    throw unsupportedParameter('think', `"${service.modelId}" does not support thinking.`);
  }
  const { defaults } = service;
  const hasSwitch = variables.includes(SWITCH);
  const turnsOn = think === true || (think == null && defaults.think && !defaults.templateVariables.has(SWITCH));
  const effort = think === true ? (hasSwitch ? undefined : 'medium') : think === false ? 'none' : think;
  return {
    reasoningEffort: effort ?? undefined,
    templateVariables: jsonObject({ [SWITCH]: (hasSwitch && turnsOn) || undefined }),
    // Some models cannot be kept from thinking.
    returnReasoning: think !== false,
  };
}

export function conversationOf(
  fields: TurnFields,
  body: JsonBody,
  service: TurnService,
  messages: Message[],
  tools: Tool[] = [],
): Conversation {
  return {
    messages,
    tools,
    toolChoice: { mode: 'auto' },
    parallelCalls: true,
    responseFormat: formatOf(fields, body),
    ...thinkingOf(fields, service),
  };
}

/** For Ollama, 0 and less mean no limit, and lift that of the model's manifest. */
function limitOf(asked: number | null | undefined, { facts, defaults }: TurnService): number | null | undefined {
  if (asked == null || asked > 0) return asked;
  return defaults.preset?.maxTokens === undefined ? undefined : facts.maxContext;
}

export function requestOf(fields: TurnFields, body: JsonBody, service: TurnService): Omit<TurnRequest, 'input'> {
  if (fields.top_logprobs && !fields.logprobs) throw invalidValue('top_logprobs', 'top_logprobs needs logprobs: true.');
  const options = fields.options ?? {};
  const seed = (options.seed ?? -1) < 0 ? undefined : options.seed;
  return {
    ...generationOf(options, 'ollama', limitOf(options.num_predict, service)),
    ...decodingOf({ ...options, seed }, body.under('options'), service.facts),
    api: 'ollama',
    topLogprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
  };
}
