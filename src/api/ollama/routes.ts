import { RequestError } from '../../turn/errors.js';
import type { Route } from '../route.js';
import { embedRoutes } from './embed.js';
import { modelRoutes } from './models.js';
import { pullRoute } from './pull.js';
import { turnRoutes } from './turns.js';

/** A 404 would tell the client that its model is missing. */
function refused(method: Route['method'], action: string, advice: string): Route {
  const handle = (): never => {
    throw new RequestError(400, 'unsupported_route', `This server does not ${action} models. ${advice}`);
  };
  return { method, path: `/api/${action}`, handle };
}

const refusedRoutes: Route[] = [
  refused('POST', 'create', 'The file of --models gives a model its settings.'),
  refused('POST', 'copy', 'The file of --models gives a model more names.'),
  refused('POST', 'push', 'It only reads them.'),
  refused('DELETE', 'delete', 'Run "rekindle rm" on its machine.'),
];

export const ollamaRoutes: Route[] = [...turnRoutes, ...modelRoutes, ...embedRoutes, pullRoute, ...refusedRoutes];
