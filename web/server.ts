/** Talks to the server. Paths are relative, so the page also works under a proxy's prefix. */
import type { Activity, ApiError, StreamEvent } from './wire.js';

const KEY_ENTRY = 'rekindle-api-key';
const ACTIVITY_TIMEOUT_MS = 15_000;

/** `status` is 0 where no answer came, or the failure came within a stream. */
export class ServerError extends Error {
  constructor(
    readonly body: ApiError,
    readonly status = 0,
  ) {
    super(body.message);
  }

  /** Whether it is over once the server answers again. */
  get isOutage(): boolean {
    return this.body.code === 'no_answer' || [401, 502, 503].includes(this.status);
  }
}

export const noAnswer = (): ServerError =>
  new ServerError({ code: 'no_answer', message: 'The server does not answer.' });

let key = '';
try {
  key = sessionStorage.getItem(KEY_ENTRY) ?? '';
} catch {
  // A browser that blocks storage asks for the key at each load.
}

export const hasKey = (): boolean => key !== '';

export function setKey(value: string): void {
  key = value;
  try {
    sessionStorage.setItem(KEY_ENTRY, value);
  } catch {
    // As above.
  }
}

async function request(path: string, signal: AbortSignal, body?: object): Promise<Response> {
  const response = await fetch(path, {
    method: body ? 'POST' : 'GET',
    headers: { ...(key && { authorization: `Bearer ${key}` }), ...(body && { 'content-type': 'application/json' }) },
    body: body && JSON.stringify(body),
    cache: 'no-store',
    signal,
  }).catch(() => {
    throw noAnswer();
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => undefined);
  const unexplained = { message: `The server answered with status ${response.status}.` };
  throw new ServerError(answer?.error?.message ? answer.error : unexplained, response.status);
}

export async function readActivity(): Promise<Activity> {
  return (await request('v1/activity', AbortSignal.timeout(ACTIVITY_TIMEOUT_MS))).json();
}

export async function readModelNames(): Promise<string[]> {
  const { data } = await (await request('v1/models', AbortSignal.timeout(ACTIVITY_TIMEOUT_MS))).json();
  return data.map(({ id }: { id: string }) => id);
}

/** The events that each read brings, so that the page is laid out once for all of them. */
export async function* streamResponse(fields: object, signal: AbortSignal): AsyncGenerator<StreamEvent[]> {
  const { body } = await request('v1/responses', signal, { ...fields, stream: true });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (;;) {
    const read = await reader?.read().catch(() => undefined);
    if (!read || read.done) {
      throw new ServerError({ code: 'no_answer', message: 'The connection broke before the reply ended.' });
    }
    const lines = (rest + read.value).split('\n');
    rest = lines.pop() ?? '';
    yield lines.filter((line) => line.startsWith('data: {')).map((line) => JSON.parse(line.slice('data: '.length)));
    if (lines.includes('data: [DONE]')) return;
  }
}
