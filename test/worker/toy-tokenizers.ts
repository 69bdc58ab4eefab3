/** Small tokenizers of each style that checkpoints come in, with every kind of added token. */
import { byteLevelAlphabet, Tokenizer } from 'tokenizers';
import { PromptEncoder } from '../../src/worker/tokenizer/prompt-encoder.js';

const CONTROLS = [
  { content: '<s>' },
  { content: '<|end|>' },
  { content: '<|end|>2' },
  { content: '<|left|>', lstrip: true },
  { content: '<|right|>', rstrip: true },
  { content: '<|word|>', single_word: true },
];
const USER_DEFINED = [{ content: '<think>' }, { content: '<b a>', lstrip: true, rstrip: true }];

export const CONTROL_SPELLINGS = CONTROLS.map((token) => token.content);
export const USER_SPELLINGS = USER_DEFINED.map((token) => token.content);

const byteLevel = (addPrefixSpace: boolean) => ({
  type: 'ByteLevel',
  add_prefix_space: addPrefixSpace,
  trim_offsets: true,
  use_regex: true,
});
const metaspace = (scheme: string) => ({ type: 'Metaspace', replacement: '▁', prepend_scheme: scheme, split: false });
const prependAndReplace = {
  type: 'Sequence',
  normalizers: [
    { type: 'Prepend', prepend: '▁' },
    { type: 'Replace', pattern: { String: ' ' }, content: '▁' },
  ],
};

export const STYLES = {
  'byte-level': { pre_tokenizer: byteLevel(false) },
  'byte-level with NFC': { pre_tokenizer: byteLevel(false), normalizer: { type: 'NFC' } },
  'byte-level with a prefix space': { pre_tokenizer: byteLevel(true) },
  'SentencePiece with a prefixing normalizer': { normalizer: prependAndReplace },
  'SentencePiece that prefixes the first text': { pre_tokenizer: metaspace('first') },
  'SentencePiece that prefixes every text': { pre_tokenizer: metaspace('always') },
};

export type Style = keyof typeof STYLES;

function toyModel(isByteLevel: boolean) {
  const space = isByteLevel ? 'Ġ' : '▁';
  const fallback = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`);
  const alphabet = isByteLevel ? byteLevelAlphabet().sort() : [...fallback, ...'▁abth.:é'];
  // Where there is no pre-tokenizer, the last two merge across the end of a word.
  const merges = ['_ _', 'a b', '_ a', '_ ab', 't h', '_ th', 'b b', 'b .', 'h _'].map((merge) =>
    merge.replaceAll('_', space).split(' '),
  );
  const tokens = [...alphabet, ...merges.map((merge) => merge.join(''))];
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
  return { type: 'BPE', vocab, merges, byte_fallback: !isByteLevel };
}

/** `whole` is the library on the unchanged definition, which is what transformers calls. */
export function toyTokenizer(style: Style, { normalized = false, addBos = false } = {}) {
  const model = toyModel(style.startsWith('byte-level'));
  const firstAdded = Object.keys(model.vocab).length;
  const added = [...CONTROLS, ...USER_DEFINED].map((token, index) => ({
    id: firstAdded + index,
    special: index < CONTROLS.length,
    normalized,
    ...{ lstrip: false, rstrip: false, single_word: false },
    ...token,
  }));
  const json = JSON.stringify({ version: '1.0', added_tokens: added, ...STYLES[style], model });
  const library = Tokenizer.fromString(json);
  const encoder = new PromptEncoder(json, firstAdded + added.length, addBos ? firstAdded : undefined);
  return {
    encoder,
    idOf: (token: string) => library.tokenToId(token) as number,
    whole: async (text: string) => (await library.encode(text, null, { addSpecialTokens: false })).getIds(),
    bytesOf: (ids: Iterable<number>) => Buffer.concat([...ids].map((id) => encoder.vocabulary.bytesOf(id))),
  };
}
