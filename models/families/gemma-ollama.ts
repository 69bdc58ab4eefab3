/** Ollama's Gemma files have keys of their own, and hold their towers. Only their text model is read. */
import type { OllamaMends } from '../family.js';
import type { Settings } from '../settings.js';

const isOfTower = (name: string): boolean => /^(a|v|mm|model\.vision_tower)\./.test(name);

/** llama.cpp's converter writes none of these. */
const gemma3Signs = [
  'gemma3.mm.tokens_per_image',
  'gemma3.rope.global.freq_base',
  'gemma3.rope.local.freq_base',
  'tokenizer.ggml.add_padding_token',
  'tokenizer.ggml.add_unknown_token',
];
const epsilonKey = 'gemma3.attention.layer_norm_rms_epsilon';
/** The sizes with this context scale their global rope, and Ollama's files do not say so. */
const scaledContext = 131_072;

export function gemma3OllamaMends(stored: Settings, tensorNames: string[]): OllamaMends | undefined {
  const has = (key: string): boolean => stored.value(key) !== undefined;
  if (has(epsilonKey) && !gemma3Signs.some(has) && !tensorNames.some(isOfTower)) return undefined;
  const globalTheta = stored.value('gemma3.rope.global.freq_base');
  const isScaled = Number(stored.value('gemma3.context_length')) >= scaledContext;
  const metadata = stored.withDefaults({
    [epsilonKey]: 1e-6,
    'gemma3.rope.freq_base': globalTheta,
    'gemma3.rope.freq_base_swa': stored.value('gemma3.rope.local.freq_base'),
    ...(isScaled && { 'gemma3.rope.scaling.type': 'linear', 'gemma3.rope.scaling.factor': 8 }),
    'tokenizer.ggml.add_space_prefix': false,
  });
  // The early files, which have that key for the global rope, state a cap of 30. Gemma 3 has none.
  const capKey = 'gemma3.final_logit_softcapping';
  const hasFalseCap = globalTheta !== undefined && stored.value(capKey) === 30;
  return {
    metadata: hasFalseCap ? metadata.with({ [capKey]: undefined }) : metadata,
    tensorName: (name) => (isOfTower(name) ? undefined : name),
  };
}

export function gemma4OllamaMends(stored: Settings, tensorNames: string[]): OllamaMends | undefined {
  const kindKey = 'tokenizer.ggml.model';
  // The files have the merges of a BPE tokenizer, and call it SentencePiece.
  const isMisnamed = stored.value(kindKey) === 'llama';
  if (!isMisnamed && !tensorNames.some(isOfTower)) return undefined;
  return {
    metadata: isMisnamed ? stored.with({ [kindKey]: 'gemma4' }) : stored,
    tensorName: (name) =>
      isOfTower(name) ? undefined : name.replace('.ffn_gate_inp.per_expert_scale', '.ffn_down_exps.scale'),
  };
}
