import { matchName } from '../library/names.js';
import type { Backend, Call, Reply, Route } from './route.js';

const startedAt = new Date();

interface ServedModel {
  id: string;
}

/** With the members of OpenAI's type, and then those of Anthropic's. */
function modelObject(id: string, date: Date, tokens: number | undefined): ServedModel {
  const created = Math.floor(date.getTime() / 1000);
  return {
    id,
    ...{ object: 'model', created, owned_by: 'rekindle', max_model_len: tokens },
    ...{ type: 'model', display_name: id, created_at: new Date(1000 * created).toISOString(), lifecycle: 'active' },
    ...{ max_input_tokens: tokens ?? null, max_tokens: tokens ?? null },
    ...{ capabilities: null, line: null, deprecated_at: null, retires_at: null },
  };
}

function encoderModels({ embedder, reranker }: Backend): ServedModel[] {
  return [
    ...(embedder ? [modelObject(embedder.name, startedAt, embedder.supervisor.facts.embedding?.maxTokens)] : []),
    ...(reranker ? [modelObject(reranker.name, startedAt, reranker.supervisor.facts.rerank?.maxTokens)] : []),
  ];
}

/** Language models come first, because clients that are given no name take the first. */
async function list(call: Call): Promise<Reply> {
  const models = (await call.library.list()).flatMap(({ name, aliases, modifiedAt, context }) =>
    [name, ...aliases].map((id) => modelObject(id, modifiedAt, context)),
  );
  const data = [...models, ...encoderModels(call)];
  const page = { has_more: false, first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null };
  return { json: { object: 'list', data, ...page } };
}

async function retrieve(call: Call): Promise<Reply> {
  const wanted = call.params.id ?? '';
  const embedding = matchName(wanted, encoderModels(call), ({ id }) => [id]);
  if (embedding) return { json: embedding };
  const { name, aliases, modifiedAt, context } = await call.library.find(wanted);
  return { json: modelObject(aliases.includes(wanted) ? wanted : name, modifiedAt, context) };
}

export const modelRoutes: Route[] = [
  { method: 'GET', path: '/v1/models', handle: list },
  { method: 'GET', path: '/v1/models/:id{.+}', handle: retrieve },
];
