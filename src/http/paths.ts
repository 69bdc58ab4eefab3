import { getPath } from 'hono/utils/url';

const VERSION = '/v1';

const groupOf = (path: string): string | undefined => path.split('/', 2)[1];

/**
 * Gives a request's path with the `/v1` that its client's base URL lacks. Routing, error shapes and metrics then see
 * one path for each route. `routes` are the routes' paths: one that has no `/v1` keeps its own.
 */
export function versionedPath(routes: string[]): (request: Request) => string {
  const versioned = routes.filter((path) => path.startsWith(`${VERSION}/`));
  const groups = new Set(versioned.map((path) => groupOf(path.slice(VERSION.length))));
  return (request) => {
    const path = getPath(request);
    return groups.has(groupOf(path)) && !routes.includes(path) ? VERSION + path : path;
  };
}
