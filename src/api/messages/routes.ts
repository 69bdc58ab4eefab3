import { createHash } from 'node:crypto';
import type { Conversation } from '../../turn/conversation.js';
import { ContextExceeded, RequestError } from '../../turn/errors.js';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import { countPromptTokens, type TurnService } from '../../turn/service.js';
import type { JsonBody } from '../body.js';
import { newId } from '../ids.js';
import { decodingOf, stopsOf, tokenLimitOf } from '../openai/request.js';
import type { Call, Reply, Route } from '../route.js';
import { isSessionId, sessionIdOf } from '../sessions.js';
import { conversationOf } from './conversation.js';
import { streamedMessage, wholeMessage } from './reply.js';
import { messageSchema, promptSchema } from './schema.js';

export const MESSAGES_PATH = '/v1/messages';

/** Claude Code's side requests, such as those for titles, share its id but have no tools. They would replace its transcript. */
function claudeCodeSession(call: Call, { tools }: Conversation): string | undefined {
  const [session, agent] = [call.header('x-claude-code-session-id'), call.header('x-claude-code-agent-id')];
  if (!session || tools.length === 0) return undefined;
  const id = agent ? `${session}/${agent}` : session;
  return isSessionId(id) ? id : createHash('sha256').update(id).digest('hex');
}

async function bodyOf(call: Call): Promise<JsonBody> {
  const body = await call.body();
  body.limitLength('messages', call.limits.messages, '--max-messages');
  body.limitLength('tools', call.limits.tools, '--max-tools');
  return body;
}

/** Claude Code's side requests name Anthropic's own models, and must cause neither a 404 nor a swap. */
function leaseFor(call: Call, body: JsonBody): Promise<TurnService> {
  const model = body.field('model');
  return call.lease(typeof model === 'string' ? model : undefined, { orDefault: true });
}

async function create(call: Call): Promise<Reply> {
  const body = await bodyOf(call);
  const fields = body.parse(messageSchema);
  const conversation = conversationOf(fields, body, call.log);
  const service = await leaseFor(call, body);
  const { maxContext } = service.facts;
  const request: TurnRequest = {
    id: newId('msg'),
    api: 'messages',
    input: { kind: 'chat', conversation },
    n: 1,
    ...decodingOf(fields, body, service.facts, fields.thinking?.budget_tokens),
    maxTokens: tokenLimitOf(fields.max_tokens, fields.n_predict),
    countsReasoning: true,
    // For the reused tokens in `message_start`.
    reportsProgress: fields.stream ?? false,
    stop: stopsOf(fields.stop_sequences, fields.stop),
    sessionId: sessionIdOf(call, body) ?? claudeCodeSession(call, conversation),
  };
  const turn = await runTurn(service, request, call.signal).catch((error) => {
    if (!(error instanceof ContextExceeded)) throw error;
    // Claude Code compacts its history on these very words. One token of the context is the reply's.
    throw new RequestError(
      400,
      error.code,
      `prompt is too long: ${error.promptTokens} tokens > ${maxContext - 1} maximum`,
    );
  });
  const envelope = { id: request.id, model: service.modelId, maxTokens: request.maxTokens ?? maxContext, maxContext };
  return fields.stream ? { stream: streamedMessage(turn, envelope) } : { jsonText: await wholeMessage(turn, envelope) };
}

async function countTokens(call: Call): Promise<Reply> {
  const body = await bodyOf(call);
  const conversation = conversationOf(body.parse(promptSchema), body, call.log);
  const sessionId = sessionIdOf(call, body) ?? claudeCodeSession(call, conversation);
  const service = await leaseFor(call, body);
  return { json: { input_tokens: await countPromptTokens(service, conversation, sessionId, call.signal) } };
}

export const messageRoutes: Route[] = [
  { method: 'POST', path: MESSAGES_PATH, tellsMissing: true, handle: create },
  { method: 'POST', path: `${MESSAGES_PATH}/count_tokens`, tellsMissing: true, handle: countTokens },
];
