import type { MiddlewareHandler } from 'hono';
import { matchedRoutes } from 'hono/route';
import type { Env } from '../guards.js';
import type { Meter } from './meter.js';

/** As nginx counts a client that left before the end of its reply. */
const CLIENT_LEFT = 499;

/** Counts when the connection's response closes, because a stream is written past Hono. */
export function countRequests(meter: Meter): MiddlewareHandler<Env> {
  return (context, next) => {
    const { outgoing } = context.env;
    const { method = 'other', path = 'other' } = matchedRoutes(context).find((each) => each.method !== 'ALL') ?? {};
    outgoing.once('close', () => {
      const route = path.replace(/:(\w+)(\{.+?\})?/g, '{$1}');
      meter.countRequest({ method, route, status: outgoing.writableFinished ? outgoing.statusCode : CLIENT_LEFT });
    });
    return next();
  };
}
