import type { Context, MiddlewareHandler } from 'hono';
import { matchedRoutes } from 'hono/route';
import { CLIENT_LEFT } from '../../turn/errors.js';
import type { Env } from '../guards.js';
import type { Meter } from './meter.js';

/** A WebSocket's response is never finished. */
const UPGRADED = 101;

/** Both are `other` for a request that matches no route. */
export function routeOf(context: Context): { method: string; route: string } {
  const { method = 'other', path = 'other' } = matchedRoutes(context).find((each) => each.method !== 'ALL') ?? {};
  return { method, route: path.replace(/:(\w+)(\{.+?\})?/g, '{$1}') };
}

/** Counts when the connection's response closes, because a stream is written past Hono. */
export function countRequests(meter: Meter): MiddlewareHandler<Env> {
  return (context, next) => {
    const { outgoing } = context.env;
    const { method, route } = routeOf(context);
    outgoing.once('close', () => {
      const isAnswered = outgoing.writableFinished || outgoing.statusCode === UPGRADED;
      meter.countRequest({ method, route, status: isAnswered ? outgoing.statusCode : CLIENT_LEFT });
    });
    return next();
  };
}
