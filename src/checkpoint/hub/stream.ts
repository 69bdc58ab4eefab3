/** One request for a file's bytes, which is given up if the server falls silent. */
import type { ResolveOptions } from '../types.js';
import { HubError, networkCause, PassingError } from './error.js';

export type Content = (signal: AbortSignal, from: number, to?: number) => Promise<Response>;

const defaultStallSeconds = 60;

/** The first chunk lies at `from`, or at 0 if the server ignored the range. */
export async function* receive(
  content: Content,
  { env = process.env }: ResolveOptions,
  from: number,
  to?: number,
): AsyncGenerator<{ offset: number; bytes: Uint8Array }> {
  const given = Number(env.HF_HUB_DOWNLOAD_TIMEOUT);
  const seconds = given > 0 ? Math.min(given, 86_400) : defaultStallSeconds;
  const connection = new AbortController();
  const stall = setTimeout(() => connection.abort(new Error(`no data for ${seconds} s`)), 1000 * seconds);
  try {
    const response = await content(connection.signal, from, to);
    let offset = response.status === 206 ? from : 0;
    for await (const bytes of response.body ?? []) {
      stall.refresh();
      yield { offset, bytes };
      offset += bytes.length;
    }
  } catch (error) {
    throw error instanceof HubError ? error : new PassingError(`the connection broke (${networkCause(error)})`);
  } finally {
    clearTimeout(stall);
    connection.abort();
  }
}
