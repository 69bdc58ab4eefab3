/** How byte-level tokenizers cut text before merging, by their `tokenizer.ggml.pre`. */
export interface SplitRule {
  preTokenizers: object[];
  normalizer?: object;
  /** A piece that is in the vocabulary is one token, whatever the merges would make of it. */
  ignoreMerges?: boolean;
  /** When the file does not say. */
  addsBos?: boolean;
}

const { raw } = String;
const contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const prefix = raw`[^\r\n\p{L}\p{N}]?`;
const spaces = raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const upper = raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const lower = raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const punctuation = raw` ?[^\s\p{L}\p{N}]+[\r\n]*`;
const punctuationWithSlashes = raw` ?[^\s\p{L}\p{N}]+[\r\n/]*`;

export function byteLevel(useRegex: boolean): object {
  return { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: useRegex };
}

function splitOn(...alternatives: string[]): object[] {
  const pattern = { Regex: [...alternatives, spaces].join('|') };
  return [{ type: 'Split', pattern, behavior: 'Isolated', invert: false }, byteLevel(false)];
}

const singleDigits: SplitRule = { preTokenizers: [{ type: 'Digits', individual_digits: true }, byteLevel(true)] };

const dbrx: SplitRule = {
  preTokenizers: splitOn(contraction, raw`${prefix}\p{L}+`, raw`\p{N}{1,3}`, punctuation),
};

/** SmolLM3's own tokenizer takes a whole piece as one token, although llama.cpp applies the merges to it. */
const smaug: SplitRule = { ...dbrx, ignoreMerges: true };

const llama3: SplitRule = { ...dbrx, ignoreMerges: true, addsBos: true };

const qwen2: SplitRule = {
  preTokenizers: splitOn(contraction, raw`${prefix}\p{L}+`, raw`\p{N}`, punctuation),
  normalizer: { type: 'NFC' },
};

const qwen35: SplitRule = {
  preTokenizers: splitOn(contraction, raw`${prefix}[\p{L}\p{M}]+`, raw`\p{N}`, raw` ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*`),
  normalizer: { type: 'NFC' },
};

const gpt4o: SplitRule = {
  preTokenizers: splitOn(
    `${prefix}${upper}*${lower}+${contraction}?`,
    `${prefix}${upper}+${lower}*${contraction}?`,
    raw`\p{N}{1,3}`,
    punctuationWithSlashes,
  ),
  ignoreMerges: true,
};

const tekken: SplitRule = {
  preTokenizers: splitOn(
    `${prefix}${upper}*${lower}+`,
    `${prefix}${upper}+${lower}*`,
    raw`\p{N}`,
    punctuationWithSlashes,
  ),
  ignoreMerges: true,
  addsBos: true,
};

export const splitRules: ReadonlyMap<string, SplitRule> = new Map([
  ['gpt-2', { preTokenizers: [byteLevel(true)] }],
  ['smollm', singleDigits],
  ['refact', singleDigits],
  ['llama-bpe', llama3],
  ['llama3', llama3],
  ['llama-v3', llama3],
  ['smaug-bpe', smaug],
  ['dbrx', dbrx],
  ['qwen2', qwen2],
  ['deepseek-r1-qwen', qwen2],
  ['qwen35', qwen35],
  ['gpt-4o', gpt4o],
  ['llama4', gpt4o],
  ['tekken', tekken],
  ['pixtral', tekken],
]);
