import { RequestError } from '../turn/errors.js';
import type { TurnService } from '../turn/service.js';
import type { Backend, Route } from './route.js';

const startedAt = Math.floor(Date.now() / 1000);

/** A request may leave the name out. */
export function checkModel({ modelId }: TurnService, name: string | null | undefined): void {
  if (!name || name === modelId) return;
  const message = `The model "${name}" does not exist. This server serves "${modelId}".`;
  throw new RequestError(404, 'model_not_found', message, 'model');
}

/** The language model comes first, because clients that are given no name take the first. */
function servedModels({ service: { modelId, facts }, embeddingModelId }: Backend): { id: string }[] {
  const describe = (id: string, tokens: number | undefined): { id: string } => ({
    id,
    ...{ object: 'model', created: startedAt, owned_by: 'rekindle', max_model_len: tokens },
  });
  const embedding = embeddingModelId === undefined ? [] : [describe(embeddingModelId, facts.embedding?.maxTokens)];
  return [describe(modelId, facts.maxContext), ...embedding];
}

export const modelRoutes: Route[] = [
  { method: 'GET', path: '/v1/models', handle: (call) => ({ json: { object: 'list', data: servedModels(call) } }) },
  {
    method: 'GET',
    path: '/v1/models/:id{.+}',
    handle: (call) => {
      const model = servedModels(call).find(({ id }) => id === call.params.id);
      if (!model) checkModel(call.service, call.params.id);
      return { json: model as object };
    },
  },
];
