import type { ChatProfile, Family, ModelSource, TokenMends } from '../../models/family.js';
import type { Settings } from '../../models/settings.js';
import type { TokenizerText } from './tokenizer-file.js';
import type { ChatTemplates, SamplingDefaults, SpecialIds, Vocabulary } from './types.js';

export type TokenRoles = Omit<Vocabulary, 'tokenizerJson' | 'tokenizerParts' | 'tokenCount'>;

/** What each file format must answer. Nothing large is read until it is asked for. */
export interface CheckpointReader {
  architecture(): string;
  source(dataFolder: string | undefined): ModelSource;
  tokenizer(mends?: TokenMends): TokenizerText;
  /** Without reading the tokenizer. */
  specialIds(): SpecialIds;
  tokenRoles(tokenizer: TokenizerText, family: Family): TokenRoles;
  chatTemplates(): ChatTemplates;
  samplingDefaults(): SamplingDefaults;
}

/** Jinja reads every line ending in a template as LF. */
export function normalTemplate(template: string | undefined): string | undefined {
  return template?.replace(/\r\n?/g, '\n') || undefined;
}

/** The chat formats whose marker the tokenizer has. */
export function profilesOf({ chatProfiles }: Family, tokenizer: TokenizerText): ChatProfile[] {
  return chatProfiles.filter(({ marker }) => tokenizer.idOf(marker) !== undefined);
}

/** A list may name ids past the tokenizer's last, which are never sampled anyway. */
export function suppressedIds(settings: Settings, { tokenCount }: TokenizerText): number[] {
  const ids = settings.numbers('suppress_tokens') ?? [];
  if (ids.some((id) => !Number.isInteger(id) || id < 0)) settings.refuse('suppress_tokens', 'which are not token ids');
  return distinctIds(ids).filter((id) => id < tokenCount);
}

export function distinctIds(ids: Array<number | undefined>): number[] {
  return [...new Set(ids)].filter((id) => id !== undefined);
}

const samplingRanges: Record<keyof SamplingDefaults, (value: number) => boolean> = {
  temperature: (value) => value >= 0,
  topP: (value) => value > 0 && value <= 1,
  topK: (value) => Number.isInteger(value) && value >= 0 && value < 2 ** 31,
  minP: (value) => value >= 0 && value <= 1,
  repetitionPenalty: (value) => value > 0,
};

/** A value out of range is left out, because files switch a setting off with one, as in `top_k: -1`. */
export function readSamplingDefaults(
  settings: Settings,
  keys: Record<keyof SamplingDefaults, string>,
): SamplingDefaults {
  const defaults: SamplingDefaults = {};
  for (const name of Object.keys(keys) as Array<keyof SamplingDefaults>) {
    const value = settings.value(keys[name]);
    if (typeof value === 'number' && Number.isFinite(value) && samplingRanges[name](value)) defaults[name] = value;
  }
  return defaults;
}
