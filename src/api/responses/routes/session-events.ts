/** Omnigent's route: one turn, always streamed, whose later failures all arrive inside the stream. */
import { z } from 'zod';
import { RequestError } from '../../../turn/errors.js';
import type { JsonBody } from '../../body.js';
import { logRefusal, toRequestError } from '../../errors.js';
import type { EventStream } from '../../event-stream.js';
import type { Call, Reply, Route } from '../../route.js';
import { isSessionId } from '../../sessions.js';
import { inputSchema } from '../items/schema.js';
import { newResponse } from '../output/object.js';
import { ResponseWriter } from '../output/writer.js';
import { requestOf } from '../request/request.js';
import { responseSchema } from '../request/schema.js';
import { startResponse } from './responses.js';

const list = z.array(z.unknown());

/** Throws if the body lacks the shape that every turn needs. */
function itemsFieldOf(body: JsonBody): 'input' | 'content' {
  const { input, content } = body.parse(
    z.object({ model: z.string(), input: list.nullish(), content: z.unknown().optional() }),
  );
  const field = input?.length || content == null ? 'input' : 'content';
  body.parse(list, field);
  return field;
}

async function start(call: Call, body: JsonBody, field: string): Promise<ResponseWriter> {
  const { store, params } = call;
  const id = params.id ?? '';
  body.limitLength(field, call.limits.messages, '--max-messages');
  body.limitLength('tools', call.limits.tools, '--max-tools');
  const joins = store.conversations.get(id) !== undefined;
  const fields = {
    ...body.parse(responseSchema.pick({ model: true, instructions: true, tools: true })),
    input: body.parse(inputSchema, field),
    conversation: joins ? id : undefined,
    store: joins,
  };
  const service = await call.lease(fields.model);
  const request = requestOf(call, service, body, fields, !joins && isSessionId(id) ? id : undefined);
  return (await startResponse(call, request, 'session')).writer;
}

function failed(call: Call, cause: unknown): ResponseWriter {
  const writer = new ResponseWriter(newResponse(call.library.current, { store: false }), 'session');
  const outcome = { status: 'failed', error: toRequestError(cause, call.log) } as const;
  writer.settle(outcome);
  writer.end(outcome);
  return writer;
}

async function handle(call: Call): Promise<Reply> {
  let body: JsonBody;
  let field: string;
  try {
    body = await call.body();
    field = itemsFieldOf(body);
  } catch (error) {
    if (!(error instanceof RequestError) || error.status !== 400) throw error;
    logRefusal(error, call.log);
    return { status: 400, json: { error: 'invalid_request', detail: error.message } };
  }
  const writer = await start(call, body, field).catch((error) => failed(call, error));
  return { stream: writer.stream() as EventStream };
}

export const sessionEventsRoute: Route = {
  method: 'POST',
  path: '/v1/sessions/:id{.+}/events',
  tellsMissing: true,
  handle,
};
