/** A byte-level BPE tokenizer with a few merged words, ChatML's control tokens and a ChatML template. */

export const tinyChatTemplate =
  "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}" +
  "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

const controlTokens = ['<|endoftext|>', '<|im_start|>', '<|im_end|>'];
const userDefinedTokens = ['<think>', '</think>', '<tool_call>', '</tool_call>'];
const words = [
  'user',
  'system',
  'assistant',
  'Hello',
  'Ġworld',
  'Ġthe',
  'Ġand',
  'Ġis',
  'Ġof',
  'Ġhi',
  'ing',
  'ĊĊ',
  'Ã©',
];

function byteSpellings() {
  const standsForItself = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let next = 256;
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(standsForItself(byte) ? byte : next++));
}

const wordPieces = [
  ...new Set(words.flatMap((word) => Array.from({ length: word.length - 1 }, (_, index) => word.slice(0, index + 2)))),
];
const merges = wordPieces.map((piece) => [piece.slice(0, -1), piece.slice(-1)]);

/** A byte's id is its value. */
export const tinyTokens = [...byteSpellings(), ...wordPieces, ...controlTokens, ...userDefinedTokens];

export const tinyIds = {
  endOfText: tinyTokens.indexOf('<|endoftext|>'),
  imStart: tinyTokens.indexOf('<|im_start|>'),
  imEnd: tinyTokens.indexOf('<|im_end|>'),
};

export function tinyTokenizerJson() {
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: true };
  const added = [...controlTokens, ...userDefinedTokens];
  const ordinary = tinyTokens.slice(0, -added.length);
  return {
    version: '1.0',
    added_tokens: added.map((content) => ({
      id: tinyTokens.indexOf(content),
      content,
      single_word: false,
      lstrip: false,
      rstrip: false,
      normalized: false,
      special: controlTokens.includes(content),
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: 'BPE', vocab: Object.fromEntries(ordinary.map((token, id) => [token, id])), merges },
  };
}

/** Padded to the embedding's rows, as llama.cpp's converter does. */
export function tinyTokenizerKeys(rows: number) {
  const padding = Array.from({ length: rows - tinyTokens.length }, (_, index) => `[PAD${tinyTokens.length + index}]`);
  const typeOf = (token: string) => (controlTokens.includes(token) ? 3 : userDefinedTokens.includes(token) ? 4 : 1);
  return {
    'tokenizer.ggml.model': 'gpt2',
    'tokenizer.ggml.pre': 'gpt-2',
    'tokenizer.ggml.tokens': [...tinyTokens, ...padding],
    'tokenizer.ggml.token_type': [...tinyTokens.map(typeOf), ...padding.map(() => 5)],
    'tokenizer.ggml.merges': merges.map((merge) => merge.join(' ')),
    'tokenizer.ggml.bos_token_id': tinyIds.endOfText,
    'tokenizer.ggml.eos_token_id': tinyIds.imEnd,
  };
}
