import { z } from 'zod';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import type { BodyFields } from '../body.js';
import { formatFields, formatOf } from '../formats.js';
import { infillPrompt } from '../infill-prompt.js';
import { N_PROBS } from '../openai/foreign-fields.js';
import { decodingOf, generationOf, generationSchema, tokenLimit } from '../openai/request.js';
import type { Call, Reply, Route } from '../route.js';
import { onlyValues, refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { streamedInfill, wholeInfill } from './infill-reply.js';

const UNSUPPORTED: UnsupportedFields = {
  ...N_PROBS,
  n: onlyValues(1),
  n_cmpl: onlyValues(1),
  return_tokens: onlyValues(false),
};

export const infillSchema = generationSchema.extend({
  ...formatFields,
  input_prefix: z.string(),
  input_suffix: z.string(),
  prompt: z.string().nullish(),
  input_extra: z.array(z.object({ text: z.string(), filename: z.string().nullish() })).nullish(),
  max_tokens: tokenLimit(0),
  n_indent: z.int().min(0).nullish(),
  t_max_predict_ms: z.number().nullish(),
  response_fields: z.array(z.string().max(256)).max(256).nullish(),
});

/** The sampler `infill` keeps only tokens that are very likely. The nearest here is to take the likeliest. */
function hasInfillSampler(body: BodyFields): boolean {
  const samplers = body.field('samplers');
  return Array.isArray(samplers) && samplers.includes('infill');
}

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  body.limitLength('input_extra', call.limits.messages, '--max-messages');
  const fields = body.parse(infillSchema);
  refuseUnsupported(body, UNSUPPORTED);
  const responseFormat = formatOf(body);
  const service = await call.lease(fields.model);

  // The other routes refuse these fields.
  const obeyed = ['n_indent', 't_max_predict_ms', ...(hasInfillSampler(body) ? ['samplers'] : [])];
  const temperature = fields.temperature ?? (hasInfillSampler(body) ? 0 : undefined);
  const decoding = decodingOf({ ...fields, temperature }, body.without(obeyed), service.facts);
  const infill = {
    prefix: fields.input_prefix,
    typed: fields.prompt ?? '',
    suffix: fields.input_suffix,
    extras: fields.input_extra?.map(({ filename, text }) => ({ filename: filename ?? 'tmp', text })),
  };
  const prompt = await infillPrompt(service, infill, { param: 'input_suffix', cuts: true, signal: call.signal });
  const softLimitMs = fields.t_max_predict_ms ?? 0;
  const request: TurnRequest = {
    ...generationOf(fields, 'infill', fields.max_tokens),
    ...decoding,
    api: 'infill',
    input: { kind: 'raw', prompts: [prompt], echo: false, responseFormat },
    lines: { leastIndent: fields.n_indent ?? 0, softLimitMs: softLimitMs > 0 ? softLimitMs : Number.POSITIVE_INFINITY },
  };

  const turn = await runTurn(service, request, call.signal);
  const envelope = {
    model: service.modelId,
    maxContext: service.facts.maxContext,
    lostExtras: prompt.lostExtras,
    fields: fields.response_fields ?? [],
  };
  return fields.stream ? { stream: streamedInfill(turn, envelope) } : { json: await wholeInfill(turn, envelope) };
}

export const infillRoute: Route = { method: 'POST', path: '/infill', handle };
