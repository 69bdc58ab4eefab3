/** The fields of llama.cpp's server and of vLLM that no API here obeys. Their clients send the neutral values unasked. */
import { isEmpty, ONLY_EMPTY, onlyValues, type Unsupported, type UnsupportedFields } from '../unsupported.js';

const atMost = (most: number): Unsupported => ({
  isNeutral: (value) => value === false || (typeof value === 'number' && value <= most),
  advice: `Leave it out, or send ${most}.`,
});

const USE_LOGIT_BIAS: Unsupported = { advice: 'Use logit_bias.' };
const USE_LOGPROBS: Unsupported = { advice: "Use OpenAI's fields for log-probabilities." };

/** In the default order of llama.cpp, with the letter that stands for each there. */
const FILTERS = Object.entries({ top_k: 'k', top_p: 'p', min_p: 'm', temperature: 't' });

function isDefaultChain(value: unknown): boolean {
  const given: unknown[] = typeof value === 'string' || Array.isArray(value) ? [...value] : [value];
  const places = FILTERS.map((spellings) => given.findIndex((each) => spellings.includes(each as string)));
  return given.length === 0 || places.every((place, at) => place > (places[at - 1] ?? -1));
}

/** `endTokens` are the ids that end the model's turn. */
export const foreignFields = (endTokens: number[]): UnsupportedFields => ({
  mirostat: atMost(0),
  mirostat_mode: atMost(0),
  dry_multiplier: atMost(0),
  dynatemp_range: atMost(0),
  top_n_sigma: atMost(0),
  top_a: atMost(0),
  typical_p: onlyValues(1),
  tfs_z: onlyValues(1),
  min_keep: atMost(1),
  xtc_probability: {
    ...atMost(0),
    isNeutral: (value, body) => value === 0 || Number(body.field('xtc_threshold')) > 0.5,
  },
  adaptive_target: { ...atMost(-1), isNeutral: (value) => Number(value) < 0 },
  samplers: { isNeutral: isDefaultChain, advice: 'The order of the samplers is fixed.' },
  min_tokens: {
    isNeutral: (value, body) =>
      value === 0 || (body.field('ignore_eos') === true && isEmpty(body.field('stop') ?? false)),
    advice: 'Use ignore_eos, with no stop strings.',
  },
  stop_token_ids: {
    isNeutral: (value, body) =>
      isEmpty(value) ||
      (Array.isArray(value) && !body.field('ignore_eos') && value.every((id) => endTokens.includes(id))),
    advice: "Only the model's own end tokens stop it. Use stop strings.",
  },
  lora: {
    isNeutral: (value) => Array.isArray(value) && value.every((adapter) => adapter?.scale === 0),
    advice: 'It has no adapters.',
  },
  n_indent: atMost(0),
  t_max_predict_ms: atMost(0),
  reasoning_budget_message: ONLY_EMPTY,
  post_sampling_probs: onlyValues(false),
  use_beam_search: onlyValues(false),
  include_stop_str_in_output: onlyValues(false),
  return_tokens_as_token_ids: onlyValues(false),
  watermarking: onlyValues(false),
  allowed_token_ids: USE_LOGIT_BIAS,
  bad_words: USE_LOGIT_BIAS,
  prompt_logprobs: { advice: 'Use echo and logprobs on /v1/completions.' },
  logprob_token_ids: USE_LOGPROBS,
  logits_processors: ONLY_EMPTY,
  repetition_detection: ONLY_EMPTY,
  prompt_embeds: ONLY_EMPTY,
  mm_processor_kwargs: ONLY_EMPTY,
  truncate_prompt_tokens: { advice: 'A prompt is never cut.' },
  cache_salt: { advice: 'All requests share one cache. Send cache_prompt: false to reuse nothing.' },
});

/** For Chat Completions and Completions, whose replies have no place for what it asks. */
export const N_PROBS: UnsupportedFields = { n_probs: { ...atMost(0), ...USE_LOGPROBS } };

/** For Responses and Messages, which have no choices. */
export const ONE_REPLY: UnsupportedFields = { n: onlyValues(1), n_cmpl: onlyValues(1) };
