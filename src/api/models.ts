import { RequestError } from '../turn/errors.js';
import type { TurnService } from '../turn/service.js';
import type { Route } from './route.js';

const startedAt = Math.floor(Date.now() / 1000);

/** A request may leave the name out. */
export function checkModel({ modelId }: TurnService, name: string | null | undefined): void {
  if (!name || name === modelId) return;
  const message = `The model "${name}" does not exist. This server serves "${modelId}".`;
  throw new RequestError(404, 'model_not_found', message, 'model');
}

function describe({ modelId, facts }: TurnService): object {
  return { id: modelId, object: 'model', created: startedAt, owned_by: 'rekindle', max_model_len: facts.maxContext };
}

export const modelRoutes: Route[] = [
  {
    method: 'GET',
    path: '/v1/models',
    handle: ({ service }) => ({ json: { object: 'list', data: [describe(service)] } }),
  },
  {
    method: 'GET',
    path: '/v1/models/:id{.+}',
    handle: ({ service, params }) => {
      checkModel(service, params.id);
      return { json: describe(service) };
    },
  },
];
