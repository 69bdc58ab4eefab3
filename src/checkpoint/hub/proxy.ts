/** Node's own `fetch` ignores the proxy variables, so undici's takes its place where one is set. */

import { CheckpointError } from '../../../models/error.js';

export type Fetch = (url: string, init: { headers: Record<string, string>; signal: AbortSignal }) => Promise<Response>;

function proxyUrl(env: NodeJS.ProcessEnv, scheme: string): string {
  const names = [`${scheme}_proxy`, 'all_proxy'].flatMap((name) => [name, name.toUpperCase()]);
  const name = names.find((each) => env[each]);
  if (name === undefined) return '';
  const text = env[name] ?? '';
  // undici always lets a SOCKS proxy resolve names, which is what `socks5h` asks for.
  const url = text.includes('://') ? text.replace(/^socks5h:/, 'socks5:') : `http://${text}`;
  if (/^(https?|socks5?):/i.test(url) && URL.canParse(url)) return url;
  // The value is not shown, because it may hold a password.
  throw new CheckpointError(`${name} must be an http, https or socks5 URL`);
}

export async function fetchFor(env: NodeJS.ProcessEnv): Promise<Fetch> {
  const [httpProxy, httpsProxy] = [proxyUrl(env, 'http'), proxyUrl(env, 'https')];
  if (!httpProxy && !httpsProxy) return fetch;
  const undici = await import('undici');
  const noProxy = env.no_proxy || env.NO_PROXY || '';
  // Many proxies allow a tunnel only to port 443, so plain HTTP goes without one.
  const dispatcher = new undici.EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy, proxyTunnel: false });
  // undici would send HTTPS through `http_proxy`, which may be a cache that cannot tunnel.
  const isDirect = (url: string): boolean => !httpsProxy && url.startsWith('https:');
  return (url, init) =>
    isDirect(url)
      ? fetch(url, init)
      : (undici.fetch(url, { ...init, dispatcher }) as Promise<unknown> as Promise<Response>);
}
