import { inputList } from '../../../store/responses.js';
import { TOO_MANY_CALLS } from '../../../tools/loop.js';
import { cancelled, invalidValue, RequestError } from '../../../turn/errors.js';
import type { Call, Reply, Route } from '../../route.js';
import type { ResponseObject } from '../output/object.js';
import { ResponseWriter, type StreamStyle } from '../output/writer.js';
import { keptBesideSummary } from '../prompt/compaction.js';
import { fieldsOf, itemsOf, leasedRequest, type ResponseRequest } from '../request/request.js';
import { compactSchema } from '../request/schema.js';
import { ResponsePasses } from '../run/passes.js';
import { ResponseRun } from '../run/run.js';
import { deleteStored } from '../state/deletion.js';
import { integerQuery, pageOf } from './lists.js';

/** Resolves once the request is known to be valid. Only a background response outlives its connection after that. */
export async function startResponse(
  call: Call,
  request: ResponseRequest,
  style: StreamStyle | undefined,
): Promise<ResponseRun> {
  const run = new ResponseRun(call, request, style);
  const stop = (): void => void run.stop();
  if (call.signal.aborted) stop();
  call.signal.addEventListener('abort', stop, { once: true });
  await run.accepted;
  if (request.response.background) call.signal.removeEventListener('abort', stop);
  return run;
}

async function create(call: Call): Promise<Reply> {
  const body = await call.body();
  const fields = fieldsOf(call, body);
  const request = await leasedRequest(call, body, fields);
  const queued = { ...request.response, output: [] };
  const run = await startResponse(call, request, fields.stream ? 'responses' : undefined);
  const stream = run.writer.stream();
  if (stream) return { stream };
  if (queued.background) return { json: queued };
  const outcome = await run.ended;
  // Clients repeat a request that gets a 5xx, and a call that has run would run again.
  if (outcome.status === 'failed' && outcome.error.code !== TOO_MANY_CALLS && !run.writer.hasRunCalls)
    throw outcome.error;
  return { json: run.response };
}

const UNSTORED = { store: false, background: false };

async function countInputTokens(call: Call): Promise<Reply> {
  const body = await call.body('{}');
  const request = await leasedRequest(call, body, { ...fieldsOf(call, body), ...UNSTORED });
  const passes = new ResponsePasses(
    call,
    request,
    new ResponseWriter(request.response, undefined),
    () => {},
    call.signal,
  );
  return { json: { object: 'response.input_tokens', input_tokens: await passes.countInputTokens() } };
}

async function compact(call: Call): Promise<Reply> {
  const body = await call.body();
  body.parse(compactSchema.pick({ model: true }));
  const fields = fieldsOf(call, body);
  const input = [...itemsOf(fields), { type: 'compaction_trigger' } as const];
  const request = await leasedRequest(call, body, { ...fields, input, ...UNSTORED });
  const outcome = await (await startResponse(call, request, undefined)).ended;
  if (outcome.status !== 'completed') throw outcome.status === 'failed' ? outcome.error : cancelled();
  const { id, created_at, output, usage } = request.response;
  const kept = keptBesideSummary([...request.history, ...request.input], request.service.facts.maxContext);
  return {
    json: {
      id,
      object: 'response.compaction',
      created_at,
      output: [...kept.map(({ item }) => item), ...output],
      usage,
    },
  };
}

function responseOf({ running, store, params }: Call): ResponseObject {
  const id = params.id ?? '';
  const response = running.get(id)?.response ?? store.responses.get(id);
  if (response) return response;
  throw new RequestError(404, 'not_found', `There is no stored response "${id}".`, 'response_id');
}

function read(call: Call): Reply {
  const response = responseOf(call);
  if (call.query('stream') !== 'true') return { json: response };
  const after = integerQuery(call, 'starting_after', -1, Number.MAX_SAFE_INTEGER);
  const stream = response.background ? call.running.get(response.id)?.writer.stream(after) : undefined;
  if (stream) return { stream };
  const rule =
    'Events are kept for a response made with background and stream, for up to 10 minutes after its end (--background-memory).';
  throw invalidValue('stream', rule);
}

async function remove(call: Call): Promise<Reply> {
  const { id } = responseOf(call);
  await call.running.discard([id]);
  await deleteStored(call, id, () => call.store.responses.delete(id));
  return { json: { id, object: 'response', deleted: true } };
}

async function cancel(call: Call): Promise<Reply> {
  const response = responseOf(call);
  if (!response.background) throw invalidValue('response_id', 'Only a background response can be cancelled.');
  await call.running.get(response.id)?.stop();
  if (response.status === 'queued') throw invalidValue('response_id', 'Another server is making this response.');
  return { json: response };
}

export const responseRoutes: Route[] = [
  { method: 'POST', path: '/v1/responses', handle: create, tellsMissing: true },
  { method: 'POST', path: '/v1/responses/input_tokens', handle: countInputTokens, tellsMissing: true },
  { method: 'POST', path: '/v1/responses/compact', handle: compact, tellsMissing: true },
  { method: 'GET', path: '/v1/responses/:id', handle: read },
  { method: 'DELETE', path: '/v1/responses/:id', handle: remove },
  { method: 'POST', path: '/v1/responses/:id/cancel', handle: cancel },
  {
    method: 'GET',
    path: '/v1/responses/:id/input_items',
    handle: (call) => ({ json: pageOf(call, inputList(responseOf(call).id)) }),
  },
];
