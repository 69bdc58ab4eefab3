import { messageOf, RequestError } from '../../../turn/errors.js';
import type { Backend } from '../../route.js';

/** Names the cause of a write that fails. `id` is that of the response or conversation, for the log. */
export async function checkedWrite<T>({ log }: Pick<Backend, 'log'>, id: string, write: Promise<T>): Promise<T> {
  try {
    return await write;
  } catch (cause) {
    if (cause instanceof RequestError) throw cause;
    log.error({ err: cause, id }, 'store_failed');
    throw new RequestError(500, 'store_failed', `The store could not be written: ${messageOf(cause)}`);
  }
}

export function writeStore<T>(backend: Backend, id: string, body: () => T): Promise<T> {
  return checkedWrite(backend, id, backend.store.write(body));
}
