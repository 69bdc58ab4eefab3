/** Builds the text of a `tokenizer.json` from the `tokenizer.ggml.*` keys. */
import { CheckpointError, quote } from '../../../models/error.js';
import type { TokenMends } from '../../../models/family.js';
import type { Settings } from '../../../models/settings.js';
import type { TokenizerText } from '../tokenizer-file.js';
import { joinTokenizer } from '../tokenizer-parts.js';
import { byteLevel, splitRules } from './split-patterns.js';

const tokenType = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5 };

type Merge = [string, string];
/** As pairs, or each as its two parts around a space. */
type Merges = Merge[] | string[];

interface Tokens {
  spellings: string[];
  types: number[];
  ids: Map<string, number>;
}

/** What differs between the kinds of tokenizer. */
interface Pipeline {
  stages: { normalizer: object | null; pre_tokenizer: object | null; decoder: object };
  model: object;
  merges: Merges;
}

function readTokens(keys: Settings, omitted: string[]): Tokens {
  const spellings = keys.texts('tokens') ?? keys.missing('tokens');
  const types = keys.numbers('token_type') ?? spellings.map(() => tokenType.normal);
  if (types.length !== spellings.length) keys.refuse('token_type', `but there are ${spellings.length} tokens`);
  // The converter pads the vocabulary to the embedding's rows. The padding must never be sampled.
  const isKept = (spelling: string, id: number): boolean =>
    types[id] !== tokenType.unused && !omitted.includes(spelling);
  spellings.length = spellings.findLastIndex(isKept) + 1;
  const ids = new Map<string, number>();
  spellings.forEach((spelling, id) => {
    const usable = spelling || `[EMPTY_${id}]`;
    spellings[id] = usable;
    if (ids.set(usable, id).size <= id) throw new CheckpointError(`the token ${quote(usable)} occurs twice`);
  });
  return { spellings, types, ids };
}

function storedMerges(keys: Settings): Merges {
  const merges = keys.texts('merges') ?? keys.missing('merges');
  // Strings take far less memory than pairs. The library cannot split one with a second space, and skips "#version".
  if (merges.every((merge) => /^(?!#version)[^ ]+ [^ ]+$/.test(merge))) return merges;
  return merges.map((merge): Merge => {
    const space = merge.indexOf(' ', 1);
    if (space < 0) throw new CheckpointError(`the tokenizer's merge ${quote(merge)} does not have two parts`);
    return [merge.slice(0, space), merge.slice(space + 1)];
  });
}

/** No real piece comes near this, and the cuts of a longer one would take quadratic time. */
const longestPiece = 256;

/** SentencePiece joins the pair that makes the best-scored token, so every cut of a token is a merge. */
function mergesFromScores(keys: Settings, { spellings, types, ids }: Tokens): Merge[] {
  const scores = keys.numbers('scores') ?? keys.missing('scores');
  if (scores.length < spellings.length) keys.refuse('scores', `but there are ${spellings.length} tokens`);
  const scored: Array<{ merge: Merge; score: number }> = [];
  spellings.forEach((spelling, id) => {
    if (types[id] !== tokenType.normal || spelling.length > longestPiece) return;
    for (let cut = 1; cut < spelling.length; cut++) {
      const merge: Merge = [spelling.slice(0, cut), spelling.slice(cut)];
      if (ids.has(merge[0]) && ids.has(merge[1])) scored.push({ merge, score: scores[id] ?? 0 });
    }
  });
  return scored.sort((a, b) => b.score - a.score).map(({ merge }) => merge);
}

function byteLevelPipeline(keys: Settings): Pipeline {
  const rule =
    splitRules.get(keys.text('pre') ?? keys.missing('pre')) ??
    keys.refuse('pre', "a split pattern that is not supported; pass the model's tokenizer.json as --tokenizer-path");
  return {
    stages: {
      normalizer: rule.normalizer ?? null,
      pre_tokenizer: { type: 'Sequence', pretokenizers: rule.preTokenizers },
      decoder: byteLevel(false),
    },
    model: { ignore_merges: rule.ignoreMerges ?? false },
    merges: storedMerges(keys),
  };
}

function sentencePiecePipeline({ spellings, types }: Tokens, merges: Merges, addsPrefix: boolean): Pipeline {
  const replace = (from: string, to: string): object => ({ type: 'Replace', pattern: { String: from }, content: to });
  const prepend = addsPrefix ? [{ type: 'Prepend', prepend: '▁' }] : [];
  const strip = addsPrefix ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : [];
  return {
    stages: {
      normalizer: { type: 'Sequence', normalizers: [...prepend, replace(' ', '▁')] },
      pre_tokenizer: null,
      decoder: {
        type: 'Sequence',
        decoders: [replace('▁', ' '), { type: 'ByteFallback' }, { type: 'Fuse' }, ...strip],
      },
    },
    model: { byte_fallback: true, fuse_unk: true, unk_token: spellings[types.indexOf(tokenType.unknown)] ?? null },
    merges,
  };
}

function readPipeline(keys: Settings, tokens: Tokens): Pipeline {
  switch (keys.text('model') ?? keys.missing('model')) {
    case 'gpt2':
      return byteLevelPipeline(keys);
    case 'llama':
      return sentencePiecePipeline(tokens, mergesFromScores(keys, tokens), keys.flag('add_space_prefix') ?? true);
    case 'gemma4':
      return sentencePiecePipeline(tokens, storedMerges(keys), false);
    default:
      return keys.refuse('model', 'a kind of tokenizer that is not supported');
  }
}

function addedTokens({ spellings, types }: Tokens, control: Set<string>): object[] {
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const added: object[] = [];
  spellings.forEach((content, id) => {
    const special = types[id] === tokenType.control || types[id] === tokenType.unknown || control.has(content);
    if (special || types[id] === tokenType.userDefined) added.push({ id, content, ...matching, special });
  });
  return added;
}

/** `keys` are those after `tokenizer.ggml.`. */
export function buildTokenizer(keys: Settings, { control = [], omitted = [] }: TokenMends = {}): TokenizerText {
  const tokens = readTokens(keys, omitted);
  const { stages, model, merges } = readPipeline(keys, tokens);
  const { spellings } = tokens;
  // Written as text, because an object with this many keys is slow to build.
  const vocabularyMembers = spellings.map((spelling, id) => `${JSON.stringify(spelling)}:${id}`).join(',');
  const outer = {
    version: '1.0',
    added_tokens: addedTokens(tokens, new Set(control)),
    ...stages,
    post_processor: null,
  };
  const outline = { ...outer, model: { type: 'BPE', ...model } };
  const parts = { outline, spellings, vocabularyMembers, mergesJson: JSON.stringify(merges) };
  return {
    json: joinTokenizer(parts),
    parts: () => parts,
    tokenCount: spellings.length,
    idOf: (spelling) => tokens.ids.get(spelling),
  };
}

export function addsBos(keys: Settings): boolean {
  const usual = keys.text('model') === 'gpt2' ? splitRules.get(keys.text('pre') ?? '')?.addsBos : true;
  return keys.flag('add_bos_token') ?? usual ?? false;
}
