/** Checks a request, and gathers all that its response is made from. */
import { createHash } from 'node:crypto';
import type { ResponseFormat } from '../../../dialects/contract.js';
import { invalidValue, RequestError } from '../../../turn/errors.js';
import type { JsonObject } from '../../../turn/json.js';
import type { TurnService } from '../../../turn/service.js';
import { JsonBody } from '../../body.js';
import { formatOf } from '../../formats.js';
import { type Decoding, decodingOf, tokenLimitOf } from '../../openai/request.js';
import type { Call } from '../../route.js';
import { sessionIdOf } from '../../sessions.js';
import { templateVariablesOf } from '../../template-variables.js';
import { checkAnswers, entriesOf } from '../items/entries.js';
import { type Entry, type GivenItem, isFromModel } from '../items/schema.js';
import { newResponse, type ResponseObject } from '../output/object.js';
import type { Reading } from '../prompt/history.js';
import { conversationOf } from '../state/conversations.js';
import { type ResponseFields, responseSchema } from './schema.js';
import { Toolbox } from './toolbox.js';
import { checkSupport } from './unsupported.js';

export interface ResponseRequest {
  /** The leased model. */
  service: TurnService;
  fields: ResponseFields;
  decoding: Decoding;
  /** A warm-up reads its prompt and generates nothing. */
  purpose: 'reply' | 'compaction' | 'warm-up';
  response: ResponseObject;
  history: Entry[];
  input: Entry[];
  /** The chain or conversation that the response continues. */
  thread?: { kvName: string | undefined; created_at: number };
  /** The name under which the worker pins its KV, and by which a deletion finds that. */
  kvName?: string;
  sessionId?: string;
  /** Vibe's id. Its subagents share it, so it cannot be a session's. */
  affinity?: string;
  format?: ResponseFormat;
  templateVariables: JsonObject;
  toolbox: Toolbox;
  reading: Reading;
}

/** A response that was not stored, as the WebSocket that made it remembers it. */
export interface UnstoredResponse extends Pick<ResponseRequest, 'history' | 'thread'> {
  id: string;
}

function vocabularyOf({ facts, chat }: TurnService): string {
  const traits = [facts.name, facts.tokenCount, facts.addedTokens, facts.chatTemplate, chat?.dialect.description];
  return createHash('sha256').update(JSON.stringify(traits)).digest('base64url').slice(0, 22);
}

export function previousNotFound(id: string): RequestError {
  const message = `There is no stored response "${id}".`;
  return new RequestError(400, 'previous_response_not_found', message, 'previous_response_id');
}

function historyOf(
  { store }: Call,
  response: ResponseObject,
  unstored: UnstoredResponse | undefined,
): Pick<ResponseRequest, 'history' | 'thread'> {
  const { previous_response_id: previousId, conversation } = response;
  if (conversation && previousId !== null) {
    const message = 'Give previous_response_id or conversation, not both.';
    throw new RequestError(400, 'mutually_exclusive_parameters', message, 'conversation');
  }
  if (conversation) {
    const { id, created_at } = conversationOf(store, conversation.id, 'conversation');
    return { thread: { kvName: id, created_at }, history: store.items.all(id) };
  }
  if (previousId === null) return { history: [] };
  if (previousId === unstored?.id && !response.store) return unstored;
  const status = store.responses.get(previousId)?.status;
  if (status === undefined) throw previousNotFound(previousId);
  if (status === 'queued' || status === 'in_progress') {
    throw invalidValue('previous_response_id', `The response "${previousId}" has not ended yet.`);
  }
  const { entries, root } = store.responses.chainOf(previousId);
  return { history: entries, thread: { kvName: store.responses.sessionOf(previousId), created_at: root.created_at } };
}

/** Pages that two names have used belong to neither, so a client that sends a stored reply back continues its name. */
function ownKvName({ store }: Call, response: ResponseObject, input: Entry[]): string | undefined {
  const reply = input.findLast(({ item }) => isFromModel(item));
  return (reply && store.responses.sessionOfItem(reply.item.id)) ?? (response.store ? response.id : undefined);
}

export function requestOf(
  call: Call,
  service: TurnService,
  body: JsonBody,
  fields: ResponseFields,
  sessionId: string | undefined,
  unstored?: UnstoredResponse,
): ResponseRequest {
  const { store } = call;
  const format = formatOf(body, ['text', 'format']);
  const decoding = decodingOf(fields, body, service.facts);
  const response = newResponse(service, fields);
  if (response.background && !response.store) throw invalidValue('background', 'background needs store: true.');
  const { history, thread } = historyOf(call, response, unstored);
  const given = itemsOf(fields);
  const purpose =
    given.at(-1)?.type === 'compaction_trigger' ? 'compaction' : fields.generate === false ? 'warm-up' : 'reply';
  const isEmpty = history.length === 0 && given.every(({ type }) => type === 'compaction_trigger');
  if (isEmpty && !fields.instructions && purpose !== 'warm-up') {
    throw new RequestError(400, 'missing_required_parameter', 'input is missing or empty.', 'input');
  }
  const affinity = call.header('x-affinity');
  const input = entriesOf(given, 'input', store.items, call.recent.recall(given, affinity));
  checkAnswers(history, input, 'input');

  const toolbox = new Toolbox(fields.tools ?? [], body, call.mcp, {
    most: service.limits.tools,
    sortsSchemas: Boolean(affinity),
  });
  const tools = [...history, ...input].flatMap(({ item }) =>
    item.type === 'additional_tools' || item.type === 'tool_search_output' ? item.tools : [],
  );
  if (tools.length > 0) toolbox.addLoaded(tools, new JsonBody(JSON.stringify({ tools }), call.limits));
  if (toolbox.leftOut.size > 0) service.log.info({ id: response.id, types: [...toolbox.leftOut] }, 'tools_left_out');
  const reading: Reading = {
    model: vocabularyOf(service),
    secret: store.secret,
    nameOf: (item) => toolbox.nameOf(item),
  };
  const kvName = sessionId ?? thread?.kvName ?? ownKvName(call, response, input);
  return {
    service,
    fields,
    decoding,
    purpose,
    response,
    history,
    input,
    thread,
    kvName,
    sessionId,
    affinity,
    format,
    templateVariables: templateVariablesOf(body, fields.enable_thinking ?? undefined),
    toolbox,
    reading,
  };
}

export function fieldsOf({ limits }: Call, body: JsonBody): ResponseFields {
  body.limitLength('input', limits.messages, '--max-messages');
  body.limitLength('tools', limits.tools, '--max-tools');
  const fields = body.parse(responseSchema);
  checkSupport(body, fields.tools ?? []);
  return { ...fields, max_output_tokens: tokenLimitOf(fields.max_output_tokens, fields.max_tokens, fields.n_predict) };
}

export async function leasedRequest(
  call: Call,
  body: JsonBody,
  fields: ResponseFields,
  unstored?: UnstoredResponse,
): Promise<ResponseRequest> {
  const sessionId = sessionIdOf(call, body);
  return requestOf(call, await call.lease(fields.model), body, fields, sessionId, unstored);
}

export function itemsOf({ input }: ResponseFields): GivenItem[] {
  return typeof input === 'string' ? [{ type: 'message', role: 'user', content: input }] : (input ?? []);
}
