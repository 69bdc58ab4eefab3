/** Ollama's store: `manifests/HOST/SPACE/MODEL/TAG`, whose layers lie in `blobs/`. */
import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { z } from 'zod';
import { decodeText, fileSize, parseJsonObject, readBytes } from '../../checkpoint/files.js';
import { messageOf } from '../../turn/errors.js';
import { type ModelEntry, newEntry } from '../entry.js';
import type { Problems } from './findings.js';

const OWN_HOST = 'registry.ollama.ai';
const LAYER_PREFIX = 'application/vnd.ollama.image.';
/** Of a manifest or a layer of text, which are read at every scan. */
const MOST_TEXT_BYTES = 1 << 20;

// A digest becomes a file's name, so nothing but its 64 digits may pass.
const layerSchema = z.object({ mediaType: z.string(), digest: z.string().regex(/^sha256[:-][0-9a-f]{64}$/) });
const manifestSchema = z.object({ layers: z.array(layerSchema).nullish() });

const paramsSchema = z
  .looseObject({
    temperature: z.number().min(0),
    top_k: z.int(),
    top_p: z.number().min(0).max(1),
    min_p: z.number().min(0).max(1),
    repeat_penalty: z.number().positive(),
    presence_penalty: z.number(),
    frequency_penalty: z.number(),
    seed: z.int(),
    num_predict: z.int(),
    stop: z.array(z.string()),
  })
  .partial();

function readSmall(path: string): Buffer {
  const size = fileSize(path);
  if (size > MOST_TEXT_BYTES) throw new Error(`${path} is too large: ${size} bytes`);
  return readBytes(path, 0, size);
}

function parse<T>(schema: z.ZodType<T>, bytes: Buffer, origin: string): T {
  const { data, error } = schema.safeParse(parseJsonObject(decodeText(bytes), origin));
  if (!error) return data;
  throw new Error(`${origin} has a bad ${error.issues[0]?.path.join('.')}`);
}

function readManifest(root: string, path: string): Partial<ModelEntry> {
  const bytes = readSmall(path);
  const layers = parse(manifestSchema, bytes, `the manifest ${path}`).layers ?? [];
  const blobOf = (type: string): string | undefined => {
    const digest = layers.find(({ mediaType }) => mediaType === LAYER_PREFIX + type)?.digest;
    return digest && join(root, 'blobs', digest.replace(':', '-'));
  };
  if (blobOf('adapter')) throw new Error('it has a LoRA adapter, which is not supported');
  if (blobOf('tensor')) throw new Error('its weights are stored as single tensors, and not as a GGUF file');
  const [model, projector, draft, params, system] = ['model', 'projector', 'draft', 'params', 'system'].map(blobOf);
  if (!model) throw new Error('it has no weights on this machine');
  for (const blob of [model, projector, draft]) if (blob) fileSize(blob);
  return {
    path: model,
    digest: createHash('sha256').update(bytes).digest('hex'),
    projector,
    settings: draft ? { draftPath: draft } : {},
    params: params ? parse(paramsSchema, readSmall(params), `the params layer of ${path}`) : undefined,
    system: system && decodeText(readSmall(system)),
  };
}

export function ollamaEntries(root: string, problems: Problems): ModelEntry[] {
  const manifests = join(root, 'manifests');
  return problems.filesUnder(manifests).flatMap((relative) => {
    const [host, space, model, tag] = relative.split('/');
    if (tag === undefined) return [];
    const whole = `${space}/${model}:${tag}`;
    const name = host === OWN_HOST && space === 'library' ? `${model}:${tag}` : whole;
    const path = join(manifests, relative);
    const entry = newEntry('ollama', name, path, { synonyms: [whole, `${host}/${whole}`] });
    try {
      return [{ ...entry, ...readManifest(root, path) }];
    } catch (error) {
      return [{ ...entry, problem: messageOf(error) }];
    }
  });
}
