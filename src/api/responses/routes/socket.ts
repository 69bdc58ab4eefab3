/** Responses over a WebSocket, as the Open Responses specification has them. */
import { invalidValue, type RequestError, unsupportedParameter } from '../../../turn/errors.js';
import type { JsonBody } from '../../body.js';
import type { EventStream } from '../../event-stream.js';
import type { Call, Route, SocketHandler } from '../../route.js';
import { storable } from '../items/entries.js';
import { EventLog } from '../output/event-log.js';
import { errorMembers } from '../output/writer.js';
import { fieldsOf, leasedRequest, type ResponseRequest, type UnstoredResponse } from '../request/request.js';
import type { ResponseRun } from '../run/run.js';
import { startResponse } from './responses.js';

function refuseSteering(body: JsonBody): EventStream {
  const log = new EventLog(false, 'lines');
  const message = 'A running response cannot be steered. Send the input with the next response.create.';
  log.add('response.steer.failed', {
    steer: { previous_response_id: body.field('previous_response_id'), input: body.field('input') },
    error: { type: 'invalid_request_error', code: 'steering_not_supported', message },
  });
  log.end('');
  return { frames: log.follow(), heartbeat: '' };
}

class ResponseSocket implements SocketHandler {
  /** The last response, once it has ended, if it is one with `store: false` that can be continued. */
  private last: Promise<UnstoredResponse | undefined> | undefined;

  async answer(call: Call): Promise<EventStream> {
    const body = await call.body();
    const type = body.field('type');
    if (type === 'response.steer') return refuseSteering(body);
    if (type !== 'response.create') throw invalidValue('type', 'type must be "response.create".');
    const last = await this.last;
    // The specification has a continuation that fails lose the response that it continued.
    if (last && body.field('previous_response_id') === last.id) this.last = undefined;
    const fields = fieldsOf(call, body);
    if (fields.background) throw unsupportedParameter('background', 'background is not supported on a WebSocket.');
    const request = await leasedRequest(call, body, fields, last);
    const run = await startResponse(call, request, 'socket');
    this.last = request.response.store ? undefined : remembered(request, run, call.limits.bodyBytes);
    return run.writer.stream() as EventStream;
  }

  refusal(error: RequestError): string {
    return JSON.stringify({ type: 'error', sequence_number: 0, status: error.status, ...errorMembers(error) });
  }
}

/** A socket holds no more of a history than one request could bring. */
async function remembered(
  request: ResponseRequest,
  run: ResponseRun,
  mostBytes: number,
): Promise<UnstoredResponse | undefined> {
  const { status } = await run.ended;
  const { id, created_at } = request.response;
  const history = [...request.history, ...request.input, ...run.writer.entries.map(storable)];
  if (status === 'failed' || JSON.stringify(history).length > mostBytes) return undefined;
  return { id, history, thread: { kvName: request.kvName, created_at: request.thread?.created_at ?? created_at } };
}

export const responseSocketRoute: Route = {
  method: 'GET',
  path: '/v1/responses',
  handle: () => ({ socket: new ResponseSocket() }),
};
