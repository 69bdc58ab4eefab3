import { z } from 'zod';
import { unsupportedParameter } from '../../turn/errors.js';
import type { Call, Reply, Route } from '../route.js';
import { onlyValues, refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { cutOf, embed, encoderOf, floatsOf, MOST_TEXTS, truncationFields, writeEach } from './encoders.js';

const text = z.string().min(1);
export const embeddingsSchema = z.object({
  model: z.string().nullish(),
  input: z.union(
    [text, z.array(text).min(1).max(MOST_TEXTS)],
    `Expected a text, or a list of 1 to ${MOST_TEXTS} texts, none of them empty`,
  ),
  encoding_format: z.enum(['float', 'base64']).nullish(),
  dimensions: z.int().min(1).nullish(),
  ...truncationFields,
  normalize: z.boolean().nullish(),
});

const UNSUPPORTED: UnsupportedFields = {
  add_special_tokens: onlyValues(true),
  normalize: onlyValues(true),
  use_activation: onlyValues(true),
  embd_normalize: onlyValues(2),
  embed_dtype: onlyValues('float32'),
  endianness: onlyValues('little', 'native'),
};

/** The ids that clients send are those of OpenAI's tokenizer, which would give nonsense here. */
function refuseTokenIds(input: unknown): void {
  if (!Array.isArray(input) || typeof [input[0]].flat()[0] !== 'number') return;
  throw unsupportedParameter(
    'input',
    'input must be text, not token ids. In LangChain, set check_embedding_ctx_length to false.',
  );
}

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  refuseTokenIds(body.field('input'));
  const fields = body.parse(embeddingsSchema);
  refuseUnsupported(body, UNSUPPORTED);
  const embedder = encoderOf(call, 'embedding', fields.model);
  const request = {
    texts: [fields.input].flat(),
    dimensions: fields.dimensions ?? undefined,
    truncateTo: cutOf(fields, body),
    normalize: fields.normalize ?? undefined,
  };
  const { vectors, tokens } = await embed(embedder, request, call.signal);
  const data = await writeEach(vectors, (vector, index) => {
    const embedding = fields.encoding_format === 'base64' ? vector.toString('base64') : floatsOf(vector);
    return { object: 'embedding', index, embedding };
  });
  const rest = { object: 'list', model: embedder.name, usage: { prompt_tokens: tokens, total_tokens: tokens } };
  return { jsonText: `${JSON.stringify(rest).slice(0, -1)},"data":${data}}` };
}

export const embeddingsRoute: Route = { method: 'POST', path: '/v1/embeddings', handle };
