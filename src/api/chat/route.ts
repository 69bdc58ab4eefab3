import { invalidValue } from '../../turn/errors.js';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import { checkModel } from '../models.js';
import { generationOf } from '../openai/request.js';
import { streamedReply, wholeReply } from '../openai/response.js';
import type { Call, Reply, Route } from '../route.js';
import { sessionIdOf } from '../sessions.js';
import { conversationOf } from './conversation.js';
import { chunksOf, OPENING_CHUNK, wholeChoice } from './response.js';
import { chatSchema } from './schema.js';

async function handle(call: Call): Promise<Reply> {
  const { service } = call;
  const body = await call.body();
  body.limitLength('messages', service.limits.messages, '--max-messages');
  body.limitLength('tools', service.limits.tools, '--max-tools');
  const fields = body.parse(chatSchema);
  checkModel(service, fields.model);
  if (fields.top_logprobs && !fields.logprobs) throw invalidValue('top_logprobs', 'top_logprobs needs logprobs: true.');
  const request: TurnRequest = {
    ...generationOf(fields, body, 'chatcmpl', fields.max_completion_tokens ?? fields.max_tokens),
    api: 'chat',
    input: { kind: 'chat', conversation: conversationOf(fields, body) },
    topLogprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    sessionId: sessionIdOf(call, body),
  };

  const turn = await runTurn(service, request, call.signal);
  const object = fields.stream ? 'chat.completion.chunk' : 'chat.completion';
  const envelope = { id: request.id, object, model: service.modelId, n: request.n };
  if (!fields.stream) {
    return { json: await wholeReply(turn, envelope, (events) => wholeChoice(events, fields.logprobs ?? false)) };
  }
  const includeUsage = fields.stream_options?.include_usage ?? false;
  return { stream: streamedReply(turn, envelope, { opening: OPENING_CHUNK, chunksOf, includeUsage }) };
}

export const chatRoute: Route = { method: 'POST', path: '/v1/chat/completions', handle };
