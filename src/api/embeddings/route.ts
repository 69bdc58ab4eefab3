import { setImmediate } from 'node:timers/promises';
import { z } from 'zod';
import { type Embeddings, Refusal_Kind } from '../../../proto/generated/worker.js';
import { matchName } from '../../library/names.js';
import { asRequestError } from '../../turn/choice.js';
import { cancelled, invalidValue, queueFull, RequestError, unsupportedParameter } from '../../turn/errors.js';
import { tokenLimit, UINT32_MAX } from '../openai/request.js';
import type { Call, Encoder, Reply, Route } from '../route.js';
import { onlyValues, refuseUnsupported, type UnsupportedFields } from '../unsupported.js';

const text = z.string().min(1);
export const embeddingsSchema = z.object({
  model: z.string().nullish(),
  input: z.union(
    [text, z.array(text).min(1).max(2048)],
    'Expected a text, or a list of 1 to 2048 texts, none of them empty',
  ),
  encoding_format: z.enum(['float', 'base64']).nullish(),
  dimensions: z.int().min(1).nullish(),
  truncate_prompt_tokens: tokenLimit(1),
  normalize: z.boolean().nullish(),
});

const UNSUPPORTED: UnsupportedFields = {
  truncation_side: onlyValues('right'),
  add_special_tokens: onlyValues(true),
  normalize: onlyValues(true),
  use_activation: onlyValues(true),
  embd_normalize: onlyValues(2),
  embed_dtype: onlyValues('float32'),
  endianness: onlyValues('little', 'native'),
};

/** -1 is the model's own limit, which the worker puts in place of any that is higher. */
function truncationOf(limit: number | null | undefined): number | undefined {
  if (limit == null) return undefined;
  return limit === -1 ? UINT32_MAX : Math.min(limit, UINT32_MAX);
}

function embedderOf({ embedder }: Call, name: string | null | undefined): Encoder {
  if (embedder && (!name || matchName(name, [embedder], (each) => [each.name]))) return embedder;
  const served = embedder ? `This server embeds with "${embedder.name}".` : 'Start the server with --embedding-model.';
  throw new RequestError(
    404,
    'model_not_found',
    `There is no embedding model${name ? ` "${name}"` : ''}. ${served}`,
    'model',
  );
}

/** The ids that clients send are those of OpenAI's tokenizer, which would give nonsense here. */
function refuseTokenIds(input: unknown): void {
  if (!Array.isArray(input) || typeof [input[0]].flat()[0] !== 'number') return;
  throw unsupportedParameter(
    'input',
    'input must be text, not token ids. In LangChain, set check_embedding_ctx_length to false.',
  );
}

function refuse({ kind, message }: NonNullable<Embeddings['refusal']>): never {
  if (kind === Refusal_Kind.QUEUE_FULL) throw queueFull(message);
  throw new RequestError(
    400,
    kind === Refusal_Kind.CONTEXT_EXCEEDED ? 'context_length_exceeded' : 'invalid_value',
    message,
    'input',
  );
}

/** Nine digits give back the same 32-bit float, in half the text of a double. */
const floatsOf = (bytes: Buffer): number[] =>
  Array.from({ length: bytes.length / 4 }, (_, at) => Number(bytes.readFloatLE(4 * at).toPrecision(9)));

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  refuseTokenIds(body.field('input'));
  const fields = body.parse(embeddingsSchema);
  refuseUnsupported(body, UNSUPPORTED);
  const { name, supervisor } = embedderOf(call, fields.model);
  const [dimensions, most] = [fields.dimensions ?? undefined, supervisor.facts.embedding?.dimensions ?? 0];
  if (dimensions && dimensions > most) throw invalidValue('dimensions', `dimensions is over the model's ${most}.`);

  let answer: Embeddings;
  try {
    const options = {
      truncateTo: truncationOf(fields.truncate_prompt_tokens),
      normalize: fields.normalize ?? undefined,
    };
    answer = await supervisor.link.embed({ texts: [fields.input].flat(), dimensions, ...options }, call.signal);
  } catch (error) {
    throw call.signal.aborted ? cancelled() : asRequestError(error);
  }
  if (answer.refusal) refuse(answer.refusal);
  const data: string[] = [];
  for (const [index, vector] of answer.vectors.entries()) {
    const embedding = fields.encoding_format === 'base64' ? vector.toString('base64') : floatsOf(vector);
    data.push(JSON.stringify({ object: 'embedding', index, embedding }));
    // A large reply has millions of numbers, and streams must go on while they are written.
    if (index % 32 === 31) await setImmediate();
  }
  const rest = {
    object: 'list',
    model: name,
    usage: { prompt_tokens: answer.tokens, total_tokens: answer.tokens },
  };
  return { jsonText: `${JSON.stringify(rest).slice(0, -1)},"data":[${data.join()}]}` };
}

export const embeddingsRoute: Route = { method: 'POST', path: '/v1/embeddings', handle };
