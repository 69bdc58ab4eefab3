import { invalidValue } from '../../turn/errors.js';
import type { ReplyEvent } from '../../turn/events.js';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import { decodingOf, generationOf } from '../openai/request.js';
import { streamedReply, wholeReply } from '../openai/response.js';
import type { Call, Reply, Route } from '../route.js';
import { sessionIdOf } from '../sessions.js';
import { conversationOf } from './conversation.js';
import { BLANK_CHUNK, ChunkWriter, OPENING_CHUNK, wholeChoice } from './response.js';
import { chatSchema } from './schema.js';

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  body.limitLength('messages', call.limits.messages, '--max-messages');
  body.limitLength('tools', call.limits.tools, '--max-tools');
  const fields = body.parse(chatSchema);
  if (fields.top_logprobs && !fields.logprobs) throw invalidValue('top_logprobs', 'top_logprobs needs logprobs: true.');
  const budget = typeof fields.thinking === 'object' ? fields.thinking?.budget_tokens : undefined;
  const service = await call.lease(fields.model);
  const request: TurnRequest = {
    ...generationOf(fields, 'chatcmpl', fields.max_completion_tokens ?? fields.max_tokens),
    ...decodingOf(fields, body, service.facts, budget, fields.reasoning?.max_tokens),
    api: 'chat',
    input: { kind: 'chat', conversation: conversationOf(fields, body) },
    topLogprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    sessionId: sessionIdOf(call, body),
    countsReasoning: true,
  };

  const turn = await runTurn(service, request, call.signal);
  const object = fields.stream ? 'chat.completion.chunk' : 'chat.completion';
  const envelope = { id: request.id, object, model: service.modelId, n: request.n };
  const customTools = new Set(fields.tools?.flatMap(({ type, custom }) => (type === 'custom' && custom?.name) || []));
  if (!fields.stream) {
    return {
      json: await wholeReply(turn, envelope, (events) => wholeChoice(events, fields.logprobs ?? false, customTools)),
    };
  }
  const writers = Array.from({ length: turn.choices }, () => new ChunkWriter(customTools));
  const chunksOf = (events: ReplyEvent[], choice: number): object[] => (writers[choice] as ChunkWriter).write(events);
  const includeUsage = fields.stream_options?.include_usage ?? false;
  return {
    stream: streamedReply(turn, envelope, { opening: OPENING_CHUNK, blank: BLANK_CHUNK, chunksOf, includeUsage }),
  };
}

export const chatRoute: Route = { method: 'POST', path: '/v1/chat/completions', handle };
