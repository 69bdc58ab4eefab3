/** `/api/chat` and `/api/generate`. */
import type { Message } from '../../turn/conversation.js';
import { unsupportedParameter } from '../../turn/errors.js';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import type { TurnService } from '../../turn/service.js';
import type { JsonBody } from '../body.js';
import { toolsOf } from '../chat/conversation.js';
import { infillPrompt } from '../infill-prompt.js';
import { joinParts } from '../parts.js';
import { withReplyStart } from '../reply-start.js';
import type { Call, Reply, Route } from '../route.js';
import { sessionIdOf } from '../sessions.js';
import { refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { keepAliveMsOf } from './keep-alive.js';
import { messagesOf, partsOf } from './messages.js';
import { type Envelope, loadReply, replyOf } from './reply.js';
import { ReplyKeys } from './reply-keys.js';
import { conversationOf, formatOf, requestOf } from './request.js';
import { chatSchema, type GenerateFields, generateSchema, nameOf, type TurnFields } from './schema.js';

const UNSUPPORTED: UnsupportedFields = { _debug_render_only: { advice: 'Use /apply-template.' } };
const UNSUPPORTED_IN_GENERATE: UnsupportedFields = {
  ...UNSUPPORTED,
  template: { advice: "It does not run Go's templates. Send the whole prompt with raw: true." },
  context: { advice: 'Send the history to /api/chat, which reuses all that it has read.' },
  tools: { advice: 'Use /api/chat.' },
};

async function leased(
  call: Call,
  fields: TurnFields,
  route: Envelope['route'],
): Promise<{ service: TurnService; envelope: Envelope }> {
  const arrivedAt = performance.now();
  const service = await call.lease(nameOf(fields), { keepAliveMs: keepAliveMsOf(fields.keep_alive) });
  const loadMs = performance.now() - arrivedAt;
  return { service, envelope: { route, model: nameOf(fields) ?? service.modelId, arrivedAt, loadMs } };
}

async function loadOrUnload(call: Call, fields: TurnFields, route: Envelope['route']): Promise<Reply> {
  if (keepAliveMsOf(fields.keep_alive) !== 0) return loadReply((await leased(call, fields, route)).envelope, 'load');
  await call.library.unload(nameOf(fields));
  return loadReply({ route, model: nameOf(fields) ?? '' }, 'unload');
}

async function chat(call: Call): Promise<Reply> {
  const body = await call.body();
  body.limitLength('messages', call.limits.messages, '--max-messages');
  body.limitLength('tools', call.limits.tools, '--max-tools');
  const fields = body.parse(chatSchema);
  refuseUnsupported(body, UNSUPPORTED);
  if (!fields.messages?.length) return loadOrUnload(call, fields, 'chat');
  const [messages, tools] = [messagesOf(fields.messages, body), toolsOf(fields, body)];
  const { service, envelope } = await leased(call, fields, 'chat');

  let conversation = conversationOf(fields, body, service, messages, tools);
  const last = messages.at(-1);
  // As at Ollama, the model goes on with a final assistant message.
  if (last?.role === 'assistant' && last.calls.length === 0)
    conversation = withReplyStart(conversation, last, 'messages');
  const request = { ...requestOf(fields, body, service), sessionId: sessionIdOf(call, body) };
  const { knownReplies } = service.sessions;
  // A session has a transcript of its own, which a reset must be able to delete whole.
  const keys = request.sessionId === undefined ? new ReplyKeys() : undefined;
  if (keys)
    conversation = await knownReplies.recognize(
      conversation,
      conversation.messages.map((each) => keys.next(each)),
    );
  const turn = await runTurn(service, { ...request, input: { kind: 'chat', conversation } }, call.signal);
  return replyOf(turn, envelope, fields.stream ?? true, ({ reply, splice }) => {
    if (keys && splice) knownReplies.record(reply, splice, keys.nextReply(reply));
  });
}

async function inputOf(
  fields: GenerateFields,
  body: JsonBody,
  service: TurnService,
  signal: AbortSignal,
): Promise<TurnRequest['input']> {
  const [prompt, images, { system, suffix }] = [fields.prompt ?? '', fields.images ?? [], fields];
  if (!fields.raw && !suffix) {
    const question: Message = { role: 'user', ...joinParts(partsOf(prompt, images, 'images', false)) };
    const messages: Message[] = system ? [{ role: 'system', content: system }, question] : [question];
    return { kind: 'chat', conversation: conversationOf(fields, body, service, messages) };
  }
  const needy = (system && 'system') || (images.length > 0 && 'images') || (fields.think && 'think');
  if (needy) {
    throw unsupportedParameter(
      needy,
      `${needy} needs the chat template, which ${suffix ? 'suffix' : 'raw'} leaves out.`,
    );
  }
  const raw = suffix
    ? await infillPrompt(service, { prefix: prompt, suffix }, { param: 'suffix', cuts: false, signal })
    : prompt;
  return { kind: 'raw', prompts: [raw], echo: false, responseFormat: formatOf(fields, body) };
}

async function generate(call: Call): Promise<Reply> {
  const body = await call.body();
  const fields = body.parse(generateSchema);
  refuseUnsupported(body, UNSUPPORTED_IN_GENERATE);
  if (!fields.prompt && !fields.suffix && !fields.images?.length) return loadOrUnload(call, fields, 'generate');
  const { service, envelope } = await leased(call, fields, 'generate');
  const request = { ...requestOf(fields, body, service), input: await inputOf(fields, body, service, call.signal) };
  return replyOf(await runTurn(service, request, call.signal), envelope, fields.stream ?? true);
}

export const turnRoutes: Route[] = [
  { method: 'POST', path: '/api/chat', handle: chat },
  { method: 'POST', path: '/api/generate', handle: generate },
];
