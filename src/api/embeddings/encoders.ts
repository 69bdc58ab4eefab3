/** What the routes of the embedding model and of the cross-encoder share. */
import { setImmediate } from 'node:timers/promises';
import type { Embeddings, EmbedRequest } from '../../../proto/generated/worker.js';
import { matchName } from '../../library/names.js';
import { invalidValue, RequestError } from '../../turn/errors.js';
import type { JsonBody } from '../body.js';
import { tokenLimit, tokenLimitOf, UINT32_MAX } from '../openai/request.js';
import type { Backend, Encoder } from '../route.js';
import { onlyValues, refuseUnsupported } from '../unsupported.js';
import { askWorker } from '../worker-calls.js';

export const MOST_TEXTS = 2048;
/** As a length to cut to, it means the model's own limit. */
export const WHOLE_CONTEXT = UINT32_MAX;

export const truncationFields = { truncate_prompt_tokens: tokenLimit(1) };

/** The tokens to which a text is cut. Undefined if one that is too long is to be refused. */
export function cutOf(fields: { truncate_prompt_tokens?: number | null }, body: JsonBody): number | undefined {
  refuseUnsupported(body, { truncation_side: onlyValues('right') });
  const { truncate_prompt_tokens: limit } = fields;
  return limit == null ? undefined : (tokenLimitOf(limit) ?? WHOLE_CONTEXT);
}

/** A request may leave the name out. */
export function encoderOf(backend: Backend, kind: 'embedding' | 'rerank', name: string | null | undefined): Encoder {
  const [encoder, verb] = kind === 'embedding' ? [backend.embedder, 'embeds'] : [backend.reranker, 'reranks'];
  if (encoder && (!name || matchName(name, [encoder], (each) => [each.name]))) return encoder;
  const served = encoder ? `This server ${verb} with "${encoder.name}".` : `Start the server with --${kind}-model.`;
  const message = `There is no ${kind} model${name ? ` "${name}"` : ''}. ${served}`;
  throw new RequestError(404, 'model_not_found', message, 'model');
}

export function embed({ supervisor }: Encoder, request: EmbedRequest, signal: AbortSignal): Promise<Embeddings> {
  const most = supervisor.facts.embedding?.dimensions ?? 0;
  if ((request.dimensions ?? 0) > most) throw invalidValue('dimensions', `dimensions is over the model's ${most}.`);
  return askWorker(signal, 'input', () => supervisor.link.embed(request, signal));
}

/** Nine digits give back the same 32-bit float, in half the text of a double. */
export const floatsOf = (bytes: Buffer): number[] =>
  Array.from({ length: bytes.length / 4 }, (_, at) => Number(bytes.readFloatLE(4 * at).toPrecision(9)));

/** The text of a JSON list with one item for each vector. */
export async function writeEach(vectors: Buffer[], itemOf: (vector: Buffer, index: number) => object): Promise<string> {
  const items: string[] = [];
  for (const [index, vector] of vectors.entries()) {
    items.push(JSON.stringify(itemOf(vector, index)));
    // A large reply has millions of numbers, and streams must go on while they are written.
    if (index % 32 === 31) await setImmediate();
  }
  return `[${items.join()}]`;
}
