import { z } from 'zod';
import { limitExceeded, unsupportedParameter } from '../../turn/errors.js';
import type { ReplyEvent } from '../../turn/events.js';
import type { RawPrompt } from '../../turn/plan.js';
import type { TurnRequest } from '../../turn/request.js';
import { runTurn } from '../../turn/run-turn.js';
import type { TurnService } from '../../turn/service.js';
import { formatFields, formatOf } from '../formats.js';
import { infillPrompt } from '../infill-prompt.js';
import { N_PROBS } from '../openai/foreign-fields.js';
import { decodingOf, generationOf, generationSchema, tokenLimit } from '../openai/request.js';
import { streamedReply, wholeReply } from '../openai/response.js';
import type { Call, Reply, Route } from '../route.js';
import { sessionIdOf } from '../sessions.js';
import { refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { ChoiceWriter } from './response.js';

/** As at OpenAI. */
const DEFAULT_MAX_TOKENS = 16;

const UNSUPPORTED: UnsupportedFields = {
  ...N_PROBS,
  add_special_tokens: {
    isNeutral: (value, body) =>
      value === true || [body.field('prompt')].flat().every((each) => typeof each !== 'string'),
    advice: 'Send token ids, which are used as they are.',
  },
};

// One check of the whole list: a schema for each id would cost more than reading a cached prompt.
export const tokenIds = z.custom<number[]>(
  (list) => Array.isArray(list) && list.length > 0 && list.every((id) => id === id >>> 0),
);

export const completionSchema = generationSchema.extend({
  prompt: z.union(
    [z.string(), tokenIds, z.array(z.union([z.string(), tokenIds])).min(1)],
    'Expected text, a list of token ids, or a list of either',
  ),
  max_tokens: tokenLimit(0),
  max_completion_tokens: tokenLimit(0),
  echo: z.boolean().nullish(),
  logprobs: z.int().min(0).max(20).nullish(),
  suffix: z.string().nullish(),
  ...formatFields,
  best_of: z.int().min(1).nullish(),
});

async function withSuffix(
  service: TurnService,
  prefixes: RawPrompt[],
  suffix: string,
  signal: AbortSignal,
): Promise<RawPrompt[]> {
  const { maxWaiting } = service.limits;
  if (prefixes.length > maxWaiting) {
    throw limitExceeded('prompt', `There are more prompts than the limit of ${maxWaiting} (--max-waiting).`);
  }
  const prompts: RawPrompt[] = [];
  for (const prefix of prefixes) {
    if (typeof prefix !== 'string')
      throw unsupportedParameter('suffix', 'suffix needs a prompt of text, not of token ids.');
    prompts.push(await infillPrompt(service, { prefix, suffix }, { param: 'suffix', cuts: false, signal }));
  }
  return prompts;
}

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  const fields = body.parse(completionSchema);
  refuseUnsupported(body, UNSUPPORTED);
  if ((fields.best_of ?? 1) > (fields.n ?? 1)) throw unsupportedParameter('best_of', 'best_of cannot be more than n.');
  const isOne = typeof fields.prompt === 'string' || typeof fields.prompt[0] === 'number';
  const given = (isOne ? [fields.prompt] : fields.prompt) as RawPrompt[];
  const maxTokens = fields.max_completion_tokens ?? fields.max_tokens ?? fields.n_predict ?? DEFAULT_MAX_TOKENS;
  const service = await call.lease(fields.model);
  if (fields.suffix && fields.echo) throw unsupportedParameter('echo', 'echo cannot be used with suffix.');
  const prompts = fields.suffix ? await withSuffix(service, given, fields.suffix, call.signal) : given;
  const request: TurnRequest = {
    ...generationOf(fields, 'cmpl', maxTokens),
    ...decodingOf(fields, body, service.facts),
    api: 'completions',
    input: { kind: 'raw', prompts, echo: fields.echo ?? false, responseFormat: formatOf(body) },
    topLogprobs: fields.logprobs ?? undefined,
    sessionId: sessionIdOf(call, body),
  };

  const turn = await runTurn(service, request, call.signal);
  const envelope = { id: request.id, object: 'text_completion', model: service.modelId, n: request.n };
  const newWriter = (): ChoiceWriter => new ChoiceWriter(request.topLogprobs !== undefined);
  if (!fields.stream) return { json: await wholeReply(turn, envelope, (events) => newWriter().write(events)) };
  const writers = Array.from({ length: turn.choices }, newWriter);
  const chunksOf = (events: ReplyEvent[], choice: number): object[] => [
    (writers[choice] as ChoiceWriter).write(events),
  ];
  const includeUsage = fields.stream_options?.include_usage ?? false;
  return { stream: streamedReply(turn, envelope, { blank: newWriter().write([]), chunksOf, includeUsage }) };
}

export const completionRoute: Route = { method: 'POST', path: '/v1/completions', handle };
