import { createHash, timingSafeEqual } from 'node:crypto';
import type { HttpBindings } from '@hono/node-server';
import type { Context, MiddlewareHandler } from 'hono';
import { RequestError } from '../turn/errors.js';
import { hostRule, matcherOf, nameOf, type Reach } from './hosts.js';

export interface Access {
  reach: Reach;
  apiKey: string | undefined;
  allowedHosts: string[];
  allowedOrigins: string[];
}

export type Env = { Bindings: HttpBindings };

const PREFLIGHT_SECONDS = 600;
/** A sandboxed page's origin is "null". Editors, desktop programs and extensions have schemes of their own. */
const WEB_ORIGIN = /^(https?:|null$)/i;

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

/** Digests are compared, so that the time shows neither the key's text nor its length. False if no key is set. */
function keyRule(key: string | undefined): (context: Context) => boolean {
  if (key === undefined) return () => false;
  const expected = digest(key);
  return ({ req }) =>
    [req.header('authorization')?.match(/^Bearer +(.*)$/i)?.[1], req.header('x-api-key')].some(
      (offer) => offer !== undefined && timingSafeEqual(digest(offer), expected),
    );
}

/** Whether a request has the key, or needs none. */
export function entryRule({ apiKey }: Access): (context: Context) => boolean {
  return apiKey === undefined ? () => true : keyRule(apiKey);
}

export function requireApiKey(access: Access): MiddlewareHandler<Env> {
  const mayEnter = entryRule(access);
  return (context, next) => {
    if (mayEnter(context)) return next();
    const message = 'The API key is missing or wrong. Send it as "Authorization: Bearer KEY" or as "x-api-key".';
    throw new RequestError(401, 'invalid_api_key', message);
  };
}

export function refuseForeignHost({ reach, apiKey, allowedHosts }: Access): MiddlewareHandler<Env> {
  const [isOwn, hasKey] = [hostRule(reach, allowedHosts), keyRule(apiKey)];
  return (context, next) => {
    const host = context.req.header('host') ?? '';
    // A page that has borrowed this address does not know the key.
    if (isOwn(host) || (reach === 'network' && hasKey(context))) return next();
    const message = `This server does not answer to the name "${nameOf(host)}". Allow it with --allowed-host.`;
    throw new RequestError(403, 'host_not_allowed', message);
  };
}

function answerPreflight({ req }: Context): Response {
  const headers = new Headers({
    'access-control-allow-methods': 'GET, POST, DELETE',
    'access-control-allow-headers': req.header('access-control-request-headers') ?? '',
    'access-control-max-age': String(PREFLIGHT_SECONDS),
  });
  if (req.header('access-control-request-private-network')) headers.set('access-control-allow-private-network', 'true');
  return new Response(null, { status: 204, headers });
}

/** CORS alone would only hide the answer from a foreign page, after its request has run. */
export function refuseForeignOrigin({ apiKey, allowedOrigins }: Access): MiddlewareHandler<Env> {
  const [isAllowed, hasKey] = [matcherOf(allowedOrigins), keyRule(apiKey)];
  return async (context, next) => {
    const { req, env } = context;
    const origin = req.header('origin');
    // On the socket's own response, because a stream is written past Hono.
    if (allowedOrigins.length > 0) env.outgoing.setHeader('vary', 'Origin');
    if (origin === undefined) return next();
    if (isAllowed(origin)) {
      env.outgoing.setHeader('access-control-allow-origin', origin);
      env.outgoing.setHeader('access-control-expose-headers', 'Retry-After');
      return req.method === 'OPTIONS' ? answerPreflight(context) : next();
    }
    // Behind a proxy that adds TLS, the server's own page has the scheme https.
    const isOwn = /^https?:\/\/(.+)$/.exec(origin.toLowerCase())?.[1] === (req.header('host') ?? '').toLowerCase();
    if (isOwn || (!WEB_ORIGIN.test(origin) && hasKey(context))) return next();
    const message = `This server does not answer requests from "${origin}". Allow them with --allowed-origin.`;
    throw new RequestError(403, 'origin_not_allowed', message);
  };
}
