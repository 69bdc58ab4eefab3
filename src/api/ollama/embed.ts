import { z } from 'zod';
import { embed, encoderOf, floatsOf, MOST_TEXTS, WHOLE_CONTEXT, writeEach } from '../embeddings/encoders.js';
import type { Call, Reply, Route } from '../route.js';
import { namedSchema, nameOf } from './schema.js';

export const embedSchema = namedSchema.extend({
  input: z
    .union([z.string(), z.array(z.string()).max(MOST_TEXTS)], `Expected a text, or a list of up to ${MOST_TEXTS} texts`)
    .nullish(),
  dimensions: z.int().min(0).nullish(),
  truncate: z.boolean().nullish(),
});

export const oldEmbedSchema = namedSchema.extend({ prompt: z.string().nullish() });

async function embedAll(call: Call): Promise<Reply> {
  const arrivedAt = performance.now();
  const fields = (await call.body()).parse(embedSchema);
  const embedder = encoderOf(call, 'embedding', nameOf(fields));
  const request = {
    texts: [fields.input || []].flat(),
    dimensions: fields.dimensions || undefined,
    truncateTo: fields.truncate === false ? undefined : WHOLE_CONTEXT,
    normalize: true,
  };
  const { vectors, tokens } = await embed(embedder, request, call.signal);
  const embeddings = await writeEach(vectors, floatsOf);
  const rest = {
    model: nameOf(fields) ?? embedder.name,
    total_duration: Math.round((performance.now() - arrivedAt) * 1e6),
    load_duration: 0,
    prompt_eval_count: tokens,
  };
  return { jsonText: `${JSON.stringify(rest).slice(0, -1)},"embeddings":${embeddings}}` };
}

async function embedOne(call: Call): Promise<Reply> {
  const fields = (await call.body()).parse(oldEmbedSchema);
  const request = { texts: fields.prompt ? [fields.prompt] : [], truncateTo: WHOLE_CONTEXT };
  const { vectors } = await embed(encoderOf(call, 'embedding', nameOf(fields)), request, call.signal);
  return { json: { embedding: vectors.flatMap(floatsOf) } };
}

export const embedRoutes: Route[] = [
  { method: 'POST', path: '/api/embed', handle: embedAll },
  { method: 'POST', path: '/api/embeddings', handle: embedOne },
];
