/** Checks a request, and gathers all that its response is made from. */
import { createHash } from 'node:crypto';
import type { ResponseFormat } from '../../../dialects/contract.js';
import { invalidValue, RequestError } from '../../../turn/errors.js';
import type { TurnService } from '../../../turn/service.js';
import type { JsonBody } from '../../body.js';
import { formatOf } from '../../formats.js';
import { type Decoding, decodingOf } from '../../openai/request.js';
import type { Call } from '../../route.js';
import { checkAnswers, entriesOf } from '../items/entries.js';
import type { Entry, GivenItem } from '../items/schema.js';
import { newResponse, type ResponseObject } from '../output/object.js';
import { isFromModel, type Reading } from '../prompt/history.js';
import { conversationOf } from '../state/conversations.js';
import type { ResponseFields } from './schema.js';
import { Toolbox } from './toolbox.js';

export interface ResponseRequest {
  /** The leased model. */
  service: TurnService;
  fields: ResponseFields;
  decoding: Decoding;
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
  toolbox: Toolbox;
  reading: Reading;
}

function vocabularyOf({ facts, chat }: TurnService): string {
  const traits = [facts.name, facts.tokenCount, facts.addedTokens, facts.chatTemplate, chat?.dialect.description];
  return createHash('sha256').update(JSON.stringify(traits)).digest('base64url').slice(0, 22);
}

export function previousNotFound(id: string): RequestError {
  const message = `There is no stored response "${id}".`;
  return new RequestError(400, 'previous_response_not_found', message, 'previous_response_id');
}

function historyOf({ store }: Call, response: ResponseObject): Pick<ResponseRequest, 'history' | 'thread'> {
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
): ResponseRequest {
  const { store } = call;
  const format = formatOf(body, ['text', 'format']);
  const decoding = decodingOf(fields, body, service.facts);
  const response = newResponse(service, fields);
  if (response.background && !response.store) throw invalidValue('background', 'background needs store: true.');
  const { history, thread } = historyOf(call, response);
  const given: GivenItem[] =
    typeof fields.input === 'string'
      ? [{ type: 'message', role: 'user', content: fields.input }]
      : (fields.input ?? []);
  if (history.length + given.length === 0 && !fields.instructions) {
    throw new RequestError(400, 'missing_required_parameter', 'input is missing or empty.', 'input');
  }
  const affinity = call.header('x-affinity');
  const input = entriesOf(given, 'input', store.items, call.recent.recall(given, affinity));
  checkAnswers(history, input, 'input');

  const toolbox = new Toolbox(fields.tools ?? [], body, call.mcp, {
    most: service.limits.tools,
    sortsSchemas: Boolean(affinity),
  });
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
    response,
    history,
    input,
    thread,
    kvName,
    sessionId,
    affinity,
    format,
    toolbox,
    reading,
  };
}
