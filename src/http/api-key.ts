import { createHash, timingSafeEqual } from 'node:crypto';
import type { MiddlewareHandler } from 'hono';
import { RequestError } from '../turn/errors.js';

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

export function requireApiKey(key: string): MiddlewareHandler {
  const expected = digest(key);
  return (context, next) => {
    const offers = [
      context.req.header('authorization')?.match(/^Bearer +(.*)$/i)?.[1],
      context.req.header('x-api-key'),
    ];
    if (offers.some((offer) => offer !== undefined && timingSafeEqual(digest(offer), expected))) return next();
    const message = 'The API key is missing or wrong. Send it as "Authorization: Bearer KEY" or as "x-api-key".';
    throw new RequestError(401, 'invalid_api_key', message);
  };
}
