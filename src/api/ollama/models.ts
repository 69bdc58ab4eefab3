/** The routes that describe models. None of them loads one. */

import { hash } from 'node:crypto';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { ModelFacts } from '../../../proto/generated/worker.js';
import { onnxFileIn } from '../../checkpoint/embedding-model.js';
import { readOptionalSettings } from '../../checkpoint/files.js';
import type { ListedModel } from '../../library/details.js';
import { matchName } from '../../library/names.js';
import type { Backend, Call, Reply, Route } from '../route.js';
import { namedSchema, nameOf } from './schema.js';

/** The release whose API this is. Clients compare it with the one that they need. */
const VERSION = '0.33.0';
/** Clients expect a date also for a model that stays. */
const NEVER = new Date('2200-01-01T00:00:00Z');
/** Continue sends a `suffix` only if it finds this word of Go's templates. */
const SUFFIX_HINT = '{# Fills in the middle: .Suffix #}';

type Described = Pick<
  ListedModel,
  'name' | 'bytes' | 'modifiedAt' | 'digest' | 'family' | 'parameterCount' | 'quantization' | 'context' | 'keys'
> &
  Partial<Pick<ListedModel, 'template' | 'system' | 'params'>> & { format: string; capabilities: string[] };

const tagged = (name: string): string => (name.includes(':') ? name : `${name}:latest`);

function parameterSize(count: number): string {
  const [scale, unit] = count >= 1e9 ? [1e9, 'B'] : count >= 1e6 ? [1e6, 'M'] : [1e3, 'K'];
  return count === 0 ? '' : `${Number((count / scale).toFixed(1))}${unit}`;
}

function embeddingModels({ embedder }: Backend): Described[] {
  if (!embedder) return [];
  const { maxTokens = 0, dimensions } = embedder.supervisor.facts.embedding ?? {};
  // The model is still served if its files have been deleted since it loaded.
  const onnxPath = onnxFileIn(embedder.path);
  const { size, mtime } = onnxPath ? statSync(onnxPath) : { size: 0, mtime: new Date(0) };
  const family = readOptionalSettings(join(embedder.path, 'config.json')).text('model_type') ?? 'encoder';
  return [
    {
      name: embedder.name,
      bytes: size,
      modifiedAt: mtime,
      digest: hash('sha256', `${onnxPath} ${size} ${mtime.getTime()}`),
      format: 'onnx',
      family,
      parameterCount: 0,
      quantization: '',
      context: maxTokens,
      keys: { [`${family}.embedding_length`]: dimensions },
      capabilities: ['embedding'],
    },
  ];
}

function detailsOf({ format, family, parameterCount, quantization }: Described): object {
  return {
    parent_model: '',
    format,
    family,
    families: [family],
    parameter_size: parameterSize(parameterCount),
    quantization_level: quantization,
  };
}

function summaryOf(model: Described): object {
  const name = tagged(model.name);
  return { name, model: name, size: model.bytes, digest: model.digest, details: detailsOf(model) };
}

async function tags(call: Call): Promise<Reply> {
  const named = (await call.library.list()).flatMap((model) =>
    [model.name, ...model.aliases].map((name) => ({ ...model, name })),
  );
  const models = [...named, ...embeddingModels(call)].map((model) => ({
    ...summaryOf(model),
    modified_at: model.modifiedAt,
    capabilities: model.capabilities,
  }));
  return { json: { models } };
}

/** Clients show the share of `size_vram` in `size` as the GPU's. */
function memoryOf({ placement, device, weightBytes, kvBytes }: ModelFacts): { size: number; size_vram: number } {
  const size = weightBytes + kvBytes;
  if (!placement) return { size, size_vram: device.startsWith('cuda') ? size : 0 };
  const onCards = placement.cards.reduce((total, { bytes }) => total + bytes, 0);
  return { size: onCards + placement.hostBytes, size_vram: onCards };
}

async function running(call: Call): Promise<Reply> {
  const loaded = call.library.loaded.map(async ({ entry, service: { facts }, expiresAt = NEVER }) => {
    const summary = summaryOf(await call.library.describe(entry));
    return {
      ...summary,
      ...memoryOf(facts),
      expires_at: expiresAt < NEVER ? expiresAt : NEVER,
      context_length: facts.maxContext,
    };
  });
  const embedding = embeddingModels(call).map((model) => ({
    ...summaryOf(model),
    ...{ size_vram: 0, expires_at: NEVER, context_length: model.context },
  }));
  return { json: { models: [...(await Promise.all(loaded)), ...embedding] } };
}

/** Clients read the context from the line `num_ctx`, or from `model_info`, so both have the one that is served. */
function parametersOf({ params, context }: Described): string {
  return Object.entries({ ...params, num_ctx: context })
    .flatMap(([name, values]) => [values].flat().map((value) => `${name} ${JSON.stringify(value)}`))
    .join('\n');
}

async function show(call: Call): Promise<Reply> {
  const wanted = nameOf((await call.body()).parse(namedSchema));
  const embedding = wanted && matchName(wanted, embeddingModels(call), ({ name }) => [name]);
  const model: Described = embedding || (await call.library.find(wanted));
  const { family, capabilities, template = '' } = model;
  return {
    json: {
      details: detailsOf(model),
      capabilities,
      model_info: {
        ...model.keys,
        'general.architecture': family,
        'general.parameter_count': model.parameterCount,
        [`${family}.context_length`]: model.context,
      },
      template: capabilities.includes('insert') ? template + SUFFIX_HINT : template,
      system: model.system,
      parameters: parametersOf(model),
      modified_at: model.modifiedAt,
    },
  };
}

export const modelRoutes: Route[] = [
  { method: 'GET', path: '/api/version', handle: () => ({ json: { version: VERSION } }) },
  { method: 'GET', path: '/api/tags', handle: tags },
  { method: 'GET', path: '/api/ps', handle: running },
  { method: 'POST', path: '/api/show', handle: show },
];
