/** A tokenizer of Gemma's kind: characters and a few merges, with bytes to fall back on. */

const markup = ['tool_call', 'tool_response', 'channel'].flatMap((name) => [`<|${name}>`, `<${name}|>`]);
/** llama.cpp's converter marks these as user-defined. */
const visible = [...markup, '<|"|>'];
const frames = ['<|turn>', '<turn|>', '<|tool>', '<tool|>', '<|think|>', '<|image>', '<|image|>', '<image|>'];
const olderFrames = ['<start_of_turn>', '<end_of_turn>', '<start_of_image>', '<end_of_image>'];
const control = ['<pad>', '<eos>', '<bos>', '<unk>', ...visible, ...frames, ...olderFrames];
const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`);
const characters = ['▁', '\n', ...Array.from({ length: 94 }, (_, at) => String.fromCharCode(33 + at))];
const merges = [
  ['\n', '\n'],
  ['\n\n', '\n'],
  ['▁', 'r'],
  ['i', 't'],
];

export const gemmaTokens = [...control, ...bytes, ...characters, ...merges.map((pair) => pair.join(''))];
export const gemmaId = (spelling: string) => gemmaTokens.indexOf(spelling);

/** `later` are added tokens behind the vocabulary. */
export function gemmaTokenizerJson(later: string[]) {
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const replace = (from: string, content: string) => ({ type: 'Replace', pattern: { String: from }, content });
  return {
    version: '1.0',
    added_tokens: [
      ...control.map((content, id) => ({ id, content, ...matching })),
      ...later.map((content, at) => ({ id: gemmaTokens.length + at, content, ...matching })),
    ],
    normalizer: replace(' ', '▁'),
    pre_tokenizer: null,
    post_processor: null,
    decoder: { type: 'Sequence', decoders: [replace('▁', ' '), { type: 'ByteFallback' }, { type: 'Fuse' }] },
    model: {
      type: 'BPE',
      unk_token: '<unk>',
      byte_fallback: true,
      fuse_unk: true,
      vocab: Object.fromEntries(gemmaTokens.map((token, id) => [token, id])),
      merges,
    },
  };
}

export function gemmaTokenizerKeys(later: string[] = []) {
  const tokens = [...gemmaTokens, ...later];
  const typeOf = (token: string) =>
    visible.includes(token) || later.includes(token) ? 4 : control.includes(token) ? 3 : bytes.includes(token) ? 6 : 1;
  return {
    'tokenizer.ggml.model': 'gemma4',
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': tokens.map(typeOf),
    'tokenizer.ggml.merges': merges.map((pair) => pair.join(' ')),
    'tokenizer.ggml.bos_token_id': gemmaId('<bos>'),
    'tokenizer.ggml.eos_token_id': gemmaId('<eos>'),
  };
}

export const gemmaTemplate = (start: string, end: string, image: string) =>
  `{{ bos_token }}{% for message in messages %}{{ '${start}' + message.role + '\\n' }}` +
  '{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}' +
  `{{ '${image}' if part.type == 'image' else part.text }}{% endfor %}{% endif %}{{ '${end}\\n' }}{% endfor %}` +
  `{{ '${start}model\\n' if add_generation_prompt else '' }}`;
