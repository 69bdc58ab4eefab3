/** A DFlash draft with random weights for the tiny models, in each of the three layouts. */
import { encodeGguf, encodeSafetensors, type StoredTensor } from './tiny/encode.js';
import { tinyIds } from './tiny/tokenizer.js';
import { encodeFloats, randomFloats } from './tiny/values.js';

export type DraftLayout = 'z-lab' | 'meta' | 'gguf';

export interface TinyDraftOptions {
  layout?: DraftLayout;
  /** The first layer sees this far back; the second sees everything. */
  window?: number;
  /** Changes to `config.json` or to the GGUF keys. */
  keys?: Record<string, unknown>;
  alter?: (tensors: StoredTensor[]) => StoredTensor[];
}

const [width, ffnWidth, heads, kvHeads, headSize, layers] = [128, 192, 4, 2, 64, 2];
const [epsilon, theta, context] = [1e-5, 50_000, 2048];
export const tinyDraft = { taps: [1, 0], block: 8, maskToken: tinyIds.endOfText };

function draftTensors(layout: DraftLayout) {
  const tensors: StoredTensor[] = [];
  const add = ([zlab, gguf, meta = zlab]: string[], ...shape: number[]) => {
    const [deviation, mean] = shape.length === 1 ? [0.2, 1] : [1.1 / Math.sqrt(shape[1]), 0];
    const values = randomFloats(`draft ${zlab}`, shape[0] * (shape[1] ?? 1), deviation, mean);
    const name = `${{ 'z-lab': zlab, gguf, meta }[layout]}.weight`;
    tensors.push({ name, type: 'F32', shape, data: encodeFloats(values, 'F32') });
  };
  add(['fc', 'fc', 'encoder.fc'], width, tinyDraft.taps.length * width);
  add(['hidden_norm', 'enc.output_norm', 'encoder.output_norm_enc'], width);
  for (let layer = 0; layer < layers; layer++) {
    const names = (folder: string, gguf: string) => [`layers.${layer}.${folder}`, `blk.${layer}.${gguf}`];
    add(names('input_layernorm', 'attn_norm'), width);
    add(names('self_attn.q_proj', 'attn_q'), heads * headSize, width);
    add(names('self_attn.k_proj', 'attn_k'), kvHeads * headSize, width);
    add(names('self_attn.v_proj', 'attn_v'), kvHeads * headSize, width);
    add(names('self_attn.q_norm', 'attn_q_norm'), headSize);
    add(names('self_attn.k_norm', 'attn_k_norm'), headSize);
    add(names('self_attn.o_proj', 'attn_output'), width, heads * headSize);
    add(names('post_attention_layernorm', 'ffn_norm'), width);
    add(names('mlp.gate_proj', 'ffn_gate'), ffnWidth, width);
    add(names('mlp.up_proj', 'ffn_up'), ffnWidth, width);
    add(names('mlp.down_proj', 'ffn_down'), width, ffnWidth);
  }
  add(['norm', 'output_norm'], width);
  return tensors;
}

function config(layout: DraftLayout, window?: number) {
  const own = { target_layer_ids: tinyDraft.taps, mask_token_id: tinyDraft.maskToken };
  return {
    num_hidden_layers: layers,
    hidden_size: width,
    intermediate_size: ffnWidth,
    num_attention_heads: heads,
    num_key_value_heads: kvHeads,
    head_dim: headSize,
    rms_norm_eps: epsilon,
    max_position_embeddings: context,
    block_size: tinyDraft.block,
    sliding_window: window ?? 9,
    layer_types: [window ? 'sliding_attention' : 'full_attention', 'full_attention'],
    ...(layout === 'meta'
      ? { model_type: 'muse_glimmer_assistant', rope_parameters: { rope_type: 'default', rope_theta: theta }, ...own }
      : {
          architectures: ['DFlashDraftModel'],
          model_type: 'qwen3',
          rope_theta: theta,
          use_sliding_window: window !== undefined,
          dflash_config: own,
        }),
  };
}

function metadata(window?: number) {
  const keys = {
    block_count: layers,
    context_length: context,
    embedding_length: width,
    feed_forward_length: ffnWidth,
    'attention.head_count': heads,
    'attention.head_count_kv': kvHeads,
    'attention.key_length': headSize,
    'attention.layer_norm_rms_epsilon': epsilon,
    'attention.sliding_window': window,
    'attention.sliding_window_pattern': window && [true, false],
    'rope.freq_base': theta,
    block_size: tinyDraft.block,
    target_layers: tinyDraft.taps.map((tap) => tap + 1),
  };
  return {
    'general.architecture': 'dflash',
    'tokenizer.ggml.mask_token_id': tinyDraft.maskToken,
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`dflash.${key}`, value])),
  };
}

export const tinyDraftGguf = 'dflash-tiny-F32.gguf';

/** The files by name. */
export function tinyDraftFiles({ layout = 'z-lab', window, keys, alter = (all) => all }: TinyDraftOptions = {}) {
  const tensors = alter(draftTensors(layout));
  if (layout === 'gguf')
    return { [tinyDraftGguf]: encodeGguf({ metadata: { ...metadata(window), ...keys }, tensors }) };
  return { 'config.json': { ...config(layout, window), ...keys }, 'model.safetensors': encodeSafetensors(tensors) };
}
