/** A DFlash, DFlash2 or DSpark draft with random weights for the tiny models, in each publisher's layout. */
import { encodeGguf, encodeSafetensors, type StoredTensor } from './tiny/encode.js';
import { tinyRows } from './tiny/network.js';
import { tinyIds } from './tiny/tokenizer.js';
import { encodeFloats, randomFloats } from './tiny/values.js';

export type DraftLayout = 'z-lab' | 'meta' | 'deepspec' | 'speculators' | 'gguf';

export interface TinyDraftOptions {
  layout?: DraftLayout;
  /** The last has a head of its own, for every second token, and no confidence head. Its anchor's row drafts nothing. */
  design?: 'dflash' | 'dflash2' | 'dspark' | 'small dspark';
  causal?: boolean;
  /** The first layer sees this far back; the second sees everything. */
  window?: number;
  /** Changes to `config.json` or to the GGUF keys. */
  keys?: Record<string, unknown>;
  alter?: (tensors: StoredTensor[]) => StoredTensor[];
}

const [width, ffnWidth, heads, kvHeads, headSize, layers] = [128, 192, 4, 2, 64, 2];
const [epsilon, theta, context] = [1e-5, 50_000, 2048];
export const tinyDraft = { taps: [1, 0], block: 8, maskToken: tinyIds.endOfText, candidates: 6 };

const [convTaps, convGroup, rank, logitScale, logitCap] = [3, 16, 32, 0.7, 4];
const headTokens = Array.from({ length: 128 }, (_, row) => 2 * row + 1);

const dflash2Keys = {
  conv_kernel_size: convTaps,
  conv_group_size: convGroup,
  selector_rank: rank,
  selector_top_k: tinyDraft.candidates,
};

function integers(name: string, values: number[]): StoredTensor {
  return { name, type: 'I64', shape: [values.length], data: Buffer.from(BigInt64Array.from(values, BigInt).buffer) };
}

function draftTensors({ layout, design }: TinyDraftOptions) {
  const tensors: StoredTensor[] = [];
  const put = (name: string, seed: string, shape: number[], deviation: number, mean: number) => {
    const count = shape.reduce((a, b) => a * b);
    tensors.push({
      name,
      type: 'F32',
      shape,
      data: encodeFloats(randomFloats(`draft ${seed}`, count, deviation, mean), 'F32'),
    });
  };
  const add = ([zlab, gguf, meta = zlab]: string[], ...shape: number[]) => {
    const [deviation, mean] = shape.length === 1 ? [0.2, 1] : [1.1 / Math.sqrt(shape[1]), 0];
    put(`${{ gguf, meta }[layout as string] ?? zlab}.weight`, zlab, shape, deviation, mean);
  };
  /** Under whole names. */
  const addNoise = ([folder, gguf]: string[], shape: number[], deviation: number, mean = 0) =>
    put(layout === 'gguf' ? gguf : folder, folder, shape, deviation, mean);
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
    if (design !== 'dflash2') continue;
    for (const [folder, gguf] of Object.entries({ attention_conv: 'attn_conv', mlp_conv: 'ffn_conv' })) {
      addNoise(names(`${folder}.base_kernel`, `${gguf}_base`), [2, convTaps, width], 0.2, 0.3);
      addNoise(
        names(`${folder}.kernel_projection.weight`, `${gguf}_proj.weight`),
        [(2 * convTaps * width) / convGroup, width],
        0.02,
      );
    }
  }
  if (design === 'dflash2') {
    for (const role of ['predecessor', 'successor'])
      addNoise([`candidate_selector.${role}_codebook`, `selector_${role}.weight`], [tinyRows, rank], 0.4);
    add(['candidate_selector.hidden_projection', 'selector_hidden'], rank, width);
  }
  if (design?.endsWith('dspark')) {
    addNoise(['markov_head.markov_w1.weight', 'markov_w1.weight'], [tinyRows, rank], 1);
    add(['markov_head.markov_w2', 'markov_w2'], design === 'dspark' ? tinyRows : headTokens.length, rank);
    // Published drafts hold a copy of the target's, which is not read.
    add(['embed_tokens', 'token_embd'], tinyRows, width);
  }
  if (design === 'dspark') {
    add(['confidence_head.proj', 'conf_proj'], 1, width + rank);
    addNoise(['confidence_head.proj.bias', 'conf_proj.bias'], [1], 0.1, 0.5);
    if (layout !== 'gguf') add(['lm_head'], tinyRows, width);
  }
  if (design === 'small dspark') {
    add(['lm_head', 'output'], headTokens.length, width);
    tensors.push(integers('d2t', layout === 'gguf' ? headTokens : headTokens.map((token, row) => token - row)));
    if (layout !== 'gguf') tensors.push({ name: 't2d', type: 'BOOL', shape: [tinyRows], data: Buffer.alloc(tinyRows) });
  }
  add(['norm', 'output_norm'], width);
  return tensors;
}

function config({ layout, design, window, causal }: TinyDraftOptions) {
  const own = { target_layer_ids: tinyDraft.taps, mask_token_id: tinyDraft.maskToken };
  const sizes = {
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
  };
  const rope = { rope_parameters: { rope_type: 'default', rope_theta: theta } };
  if (layout === 'meta') return { ...sizes, model_type: 'muse_glimmer_assistant', ...rope, ...own };
  const qwen = { ...sizes, model_type: 'qwen3', vocab_size: tinyRows, use_sliding_window: window !== undefined };
  const markov = { markov_rank: rank, markov_head_type: 'vanilla' };
  if (layout === 'deepspec') {
    const confidence = { enable_confidence_head: true, confidence_head_with_markov: true };
    return { architectures: ['Qwen3DSparkModel'], ...qwen, ...rope, ...own, ...markov, ...confidence, num_anchors: 1 };
  }
  if (layout === 'speculators') {
    return {
      architectures: ['DSparkDraftModel'],
      speculators_model_type: 'dspark',
      transformer_layer_config: { ...qwen, ...rope, block_size: undefined },
      aux_hidden_state_layer_ids: tinyDraft.taps.map((tap) => tap + 1),
      block_size: tinyDraft.block,
      mask_token_id: tinyDraft.maskToken,
      draft_vocab_size: headTokens.length,
      ...markov,
    };
  }
  if (design !== 'dflash2')
    return { architectures: ['DFlashDraftModel'], ...qwen, rope_theta: theta, dflash_config: own };
  const scales = { output_multiplier: logitScale, final_logit_softcapping: logitCap, input_embedding_scale: 2 };
  return {
    architectures: ['DFlash2DraftModel'],
    ...qwen,
    ...rope,
    num_target_layers: 2,
    is_causal: causal,
    dflash_config: { ...own, ...dflash2Keys, ...scales },
  };
}

function metadata({ design, window, causal }: TinyDraftOptions) {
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
    'attention.causal': causal,
    ...(design === 'dflash2' && {
      ...dflash2Keys,
      logit_scale: logitScale,
      final_logit_softcapping: logitCap,
      embedding_scale: 2,
    }),
    ...(design === 'small dspark' && { sample_from_anchor: false }),
  };
  return {
    'general.architecture': 'dflash',
    'tokenizer.ggml.mask_token_id': tinyDraft.maskToken,
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`dflash.${key}`, value])),
  };
}

export const tinyDraftGguf = 'dflash-tiny-F32.gguf';

/** The files by name. */
export function tinyDraftFiles({ layout = 'z-lab', keys, alter = (all) => all, ...rest }: TinyDraftOptions = {}) {
  const options = { layout, ...rest };
  const tensors = alter(draftTensors(options));
  if (layout === 'gguf')
    return { [tinyDraftGguf]: encodeGguf({ metadata: { ...metadata(options), ...keys }, tensors }) };
  return { 'config.json': { ...config(options), ...keys }, 'model.safetensors': encodeSafetensors(tensors) };
}
