import { once } from 'node:events';
import { request } from 'node:http';

/** Sends headers that `fetch` would replace, such as Host. The connection always goes to the test's own loopback port. */
export async function forged(url: string, path: string, headers: object, body?: object, method?: string) {
  const target = url.startsWith('unix:')
    ? { socketPath: url.slice(5) }
    : { host: '127.0.0.1', port: new URL(url).port };
  const sent = request({ ...target, path, headers, method: method ?? (body ? 'POST' : 'GET') });
  sent.end(body && JSON.stringify(body));
  const [response] = await once(sent, 'response');
  const text = Buffer.concat(await response.toArray()).toString();
  return { status: response.statusCode, headers: response.headers, text };
}
