import { RequestError } from '../turn/errors.js';
import type { JsonBody } from './body.js';
import type { Call, Route } from './route.js';

// Not `session-id`: Codex's subagents share that one.
export const ID_HEADERS = ['x-executorch-session-id', 'session_id', 'x-session-affinity', 'thread-id'];

export const SESSION_ID = /^[\x21-\x7e]{1,128}$/;

export const isSessionId = (id: string): boolean => SESSION_ID.test(id);

function checkedId(id: unknown): string {
  if (typeof id === 'string' && isSessionId(id)) return id;
  const rule = 'A session id has 1 to 128 printable ASCII characters and no spaces.';
  throw new RequestError(400, 'invalid_session_id', rule, 'session_id');
}

export function sessionIdOf(call: Call, body: JsonBody): string | undefined {
  const id = body.field('session_id') ?? ID_HEADERS.map((name) => call.header(name)).find(Boolean);
  return id === undefined ? undefined : checkedId(id);
}

function forgetting(outcome: 'reset' | 'closed'): Route['handle'] {
  return async ({ library, params }) => {
    const id = checkedId(params.id);
    await library.forgetSessions([id]);
    return { json: { [outcome]: true, session_id: id } };
  };
}

export const sessionRoutes: Route[] = [
  { method: 'POST', path: '/v1/sessions/:id{.+}/reset', handle: forgetting('reset') },
  { method: 'DELETE', path: '/v1/sessions/:id{.+}', handle: forgetting('closed') },
];
