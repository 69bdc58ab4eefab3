/** Reads the files of Ollama's own converter as those of llama.cpp's, where the two differ. */
import { familyIfKnown } from '../../../models/families/index.js';
import type { OllamaMends } from '../../../models/family.js';
import { Settings } from '../../../models/settings.js';
import type { GgufHeader } from './header.js';

const SPLIT_KEY = 'tokenizer.ggml.pre';
const LLAMA_3_TURN_END = { id: 128_009, spelling: '<|eot_id|>' };

function gptOssTensorName(name: string): string {
  return name
    .replace('.attn_out.', '.attn_output.')
    .replace(/\.attn_sinks$/, '.attn_sinks.weight')
    .replace('.ffn_norm.', '.post_attention_norm.');
}

function asGptOss(header: GgufHeader): GgufHeader {
  const stored = header.metadata;
  const renamed = new Settings('the GGUF header', (key) => stored.value(key.replace(/^gpt-oss\./, 'gptoss.')));
  const metadata = renamed.with({
    'general.architecture': 'gpt-oss',
    'gpt-oss.rope.scaling.type': stored.value('gptoss.rope.scaling.type') ?? 'yarn',
    // The files name GPT-2's split, with which the model writes broken headers.
    [SPLIT_KEY]: 'gpt-4o',
  });
  return {
    ...header,
    metadata,
    keys: header.keys.map((key) => key.replace(/^gptoss\./, 'gpt-oss.')),
    tensors: header.tensors.map((tensor) => ({ ...tensor, name: gptOssTensorName(tensor.name) })),
  };
}

function isLlama3WithoutSplit({ metadata }: GgufHeader): boolean {
  if (metadata.value('tokenizer.ggml.model') !== 'gpt2' || (metadata.value(SPLIT_KEY) || 'default') !== 'default')
    return false;
  return metadata.texts('tokenizer.ggml.tokens')?.[LLAMA_3_TURN_END.id] === LLAMA_3_TURN_END.spelling;
}

function mended(header: GgufHeader, { metadata, tensorName }: OllamaMends): GgufHeader {
  const tensors = header.tensors.flatMap((tensor) => {
    const name = tensorName(tensor.name);
    return name === undefined ? [] : [{ ...tensor, name }];
  });
  return { ...header, metadata, tensors };
}

/** Any other header comes back as it is. */
export function withoutOllamaSpellings(header: GgufHeader): GgufHeader {
  const architecture = header.metadata.value('general.architecture');
  if (architecture === 'gptoss') return asGptOss(header);
  const tensorNames = header.tensors.map(({ name }) => name);
  const mends = familyIfKnown(String(architecture))?.ollamaMends?.(header.metadata, tensorNames);
  if (mends) return mended(header, mends);
  if (architecture !== 'llama' || !isLlama3WithoutSplit(header)) return header;
  return { ...header, metadata: header.metadata.with({ [SPLIT_KEY]: 'llama-bpe' }) };
}
