/** Tiny Gemma networks with random weights: as a folder, or as a GGUF model with its projector. */
import { encodeGguf, encodeSafetensors, type StoredTensor } from '../tiny/encode.js';
import { encodeFloats } from '../tiny/values.js';
import { Drawing, type Format, layerNorms, type Names } from './drawing.js';
import { gemmaId, gemmaTemplate, gemmaTokenizerJson, gemmaTokenizerKeys, gemmaTokens } from './tokenizer.js';
import { drawSight, projectorKeys, type Sight, sightConfig } from './towers.js';

export interface TinyGemma {
  type: 'gemma3' | 'gemma4' | 'gemma4_unified';
  /** A letter for each layer: local or global. */
  layers: string;
  sight?: Sight;
  seed?: number;
  /** Of local layers. In Gemma 4 the global ones have twice that. Default: 64. */
  headSize?: number;
  sharedLayers?: number;
  inputWidth?: number;
  keysAsValues?: boolean;
  experts?: number;
  chatTemplate?: string;
  context?: number;
}

export const tinyGemmas = {
  'Gemma 4 with shared layers': {
    type: 'gemma4',
    layers: 'lgllg',
    sharedLayers: 2,
    inputWidth: 32,
    sight: 'clamped tower',
  },
  'Gemma 4 with experts': {
    type: 'gemma4',
    layers: 'lg',
    headSize: 256,
    keysAsValues: true,
    experts: 4,
    sight: 'standardised tower',
  },
  'Gemma 4 without a tower': { type: 'gemma4_unified', layers: 'llg', keysAsValues: true, sight: 'no tower' },
  'Gemma 4, text only': { type: 'gemma4', layers: 'lglg', sharedLayers: 2 },
  'Gemma 3': { type: 'gemma3', layers: 'lllllgl', sight: 'siglip' },
  'Gemma 3, text only': { type: 'gemma3', layers: 'lllllg', headSize: 128 },
} satisfies Record<string, TinyGemma>;

const [width, ffnWidth, expertWidth, heads, window, epsilon, logitCap] = [128, 96, 64, 2, 21, 1e-3, 4.5];
const [localTheta, globalTheta] = [5000, 30_000];

export function layersOf({ type, layers, headSize = 64, sharedLayers = 0, keysAsValues }: TinyGemma) {
  return [...layers].map((kind, index) => {
    const [isGlobal, isShared] = [kind === 'g', index >= layers.length - sharedLayers];
    return {
      isGlobal,
      isShared,
      headSize: isGlobal && type !== 'gemma3' ? 2 * headSize : headSize,
      kvHeads: keysAsValues && !isGlobal ? 2 : 1,
      ffnWidth: isShared ? 2 * ffnWidth : ffnWidth,
    };
  });
}

/** Gemma 3 has a token behind its vocabulary for an image's rows. Only a model with vision has a row for it. */
const rowsOf = ({ type, sight }: TinyGemma) => gemmaTokens.length + Number(type === 'gemma3' && sight !== undefined);

function drawExperts(drawing: Drawing, experts: number, names: (folder: string, gguf: string) => Names) {
  drawing.add(names('router.proj.weight', 'ffn_gate_inp.weight'), [experts, width], 2);
  drawing.add(names('router.scale', 'ffn_gate_inp.scale'), [width], 0.2, 1);
  drawing.add(names('router.per_expert_scale', 'ffn_down_exps.scale'), [experts], 0.3, 1);
  drawing.add(names('experts.gate_up_proj', 'ffn_gate_up_exps.weight'), [experts, 2 * expertWidth, width], 0.1);
  drawing.add(names('experts.down_proj', 'ffn_down_exps.weight'), [experts, width, expertWidth], 0.2);
  drawing.gain(names('pre_feedforward_layernorm_2', 'pre_ffw_norm_2'), width);
  for (const n of [1, 2]) drawing.gain(names(`post_feedforward_layernorm_${n}`, `post_ffw_norm_${n}`), width);
}

function drawText(model: TinyGemma, format: Format) {
  const { type, sight, inputWidth, experts } = model;
  const drawing = new Drawing(format, model.seed ?? 1, type === 'gemma3');
  const start = !sight ? 'model.' : type === 'gemma3' ? 'language_model.model.' : 'model.language_model.';
  drawing.add([`${start}embed_tokens.weight`, 'token_embd.weight'], [rowsOf(model), width], 2 / Math.sqrt(width));
  drawing.gain([`${start}norm`, 'output_norm'], width);
  if (inputWidth) {
    const all = model.layers.length * inputWidth;
    drawing.add([`${start}embed_tokens_per_layer.weight`, 'per_layer_token_embd.weight'], [rowsOf(model), all], 0.2);
    drawing.matrix([`${start}per_layer_model_projection`, 'per_layer_model_proj'], all, width);
    drawing.gain([`${start}per_layer_projection_norm`, 'per_layer_proj_norm'], inputWidth);
  }
  for (const [index, layer] of layersOf(model).entries()) {
    const names = (folder: string, gguf: string): Names => [
      `${start}layers.${index}.${folder}`,
      `blk.${index}.${gguf}`,
    ];
    const { headSize, kvHeads } = layer;
    for (const [at, gguf] of ['attn_norm', 'post_attention_norm', 'ffn_norm', 'post_ffw_norm'].entries()) {
      drawing.gain(names(layerNorms[at], gguf), width);
    }
    drawing.matrix(names('self_attn.q_proj', 'attn_q'), heads * headSize, width);
    drawing.matrix(names('self_attn.o_proj', 'attn_output'), width, heads * headSize);
    // Gemma 4 does not scale its scores, so its gains are small.
    drawing.gain(names('self_attn.q_norm', 'attn_q_norm'), headSize, type === 'gemma3' ? 1 : 1.5 / Math.sqrt(headSize));
    // A file may hold these for a shared layer too.
    if (!layer.isShared || layer.isGlobal) {
      drawing.gain(names('self_attn.k_norm', 'attn_k_norm'), headSize);
      for (const x of layer.isGlobal && model.keysAsValues ? 'k' : 'kv') {
        drawing.matrix(names(`self_attn.${x}_proj`, `attn_${x}`), kvHeads * headSize, width);
      }
    }
    for (const x of ['gate', 'up']) drawing.matrix(names(`mlp.${x}_proj`, `ffn_${x}`), layer.ffnWidth, width);
    drawing.matrix(names('mlp.down_proj', 'ffn_down'), width, layer.ffnWidth);
    if (type !== 'gemma3') drawing.add(names('layer_scalar', 'layer_output_scale.weight'), [1], 0.15, 0.8);
    if (experts) drawExperts(drawing, experts, names);
    if (!inputWidth) continue;
    drawing.matrix(names('per_layer_input_gate', 'inp_gate'), inputWidth, width);
    drawing.matrix(names('per_layer_projection', 'proj'), width, inputWidth);
    drawing.gain(names('post_per_layer_input_norm', 'post_norm'), width);
  }
  return drawing;
}

export function textConfig(model: TinyGemma) {
  const { type, experts } = model;
  const layers = layersOf(model);
  const [local, global] = [layers[0], layers.find(({ isGlobal }) => isGlobal)];
  const shared = {
    model_type: `${type}_text`,
    vocab_size: rowsOf(model),
    num_hidden_layers: layers.length,
    hidden_size: width,
    intermediate_size: ffnWidth,
    num_attention_heads: heads,
    num_key_value_heads: local.kvHeads,
    head_dim: local.headSize,
    max_position_embeddings: model.context ?? 2048,
    rms_norm_eps: epsilon,
    sliding_window: window,
  };
  if (type === 'gemma3') {
    const ropes = { rope_theta: globalTheta, rope_scaling: { rope_type: 'linear', factor: 8 } };
    return { ...shared, ...ropes, query_pre_attn_scalar: local.headSize };
  }
  const own = { head_dim: global.headSize, num_key_value_heads: global.kvHeads };
  return {
    ...shared,
    layer_types: layers.map(({ isGlobal }) => (isGlobal ? 'full_attention' : 'sliding_attention')),
    rope_parameters: {
      sliding_attention: { rope_type: 'default', rope_theta: localTheta },
      full_attention: { rope_type: 'proportional', partial_rotary_factor: 0.25, rope_theta: globalTheta },
    },
    // transformers saves the first form, and Google's files have the second.
    ...(experts
      ? { per_layer_config: { [layers.indexOf(global)]: own } }
      : {
          global_head_dim: own.head_dim,
          num_global_key_value_heads: model.keysAsValues ? own.num_key_value_heads : null,
        }),
    attention_k_eq_v: model.keysAsValues ?? false,
    num_kv_shared_layers: model.sharedLayers ?? 0,
    use_double_wide_mlp: true,
    final_logit_softcapping: logitCap,
    use_bidirectional_attention: model.inputWidth ? null : 'vision',
    ...(type === 'gemma4' && {
      hidden_size_per_layer_input: model.inputWidth ?? 0,
      vocab_size_per_layer_input: rowsOf(model),
    }),
    ...(experts && {
      enable_moe_block: true,
      num_experts: experts,
      top_k_experts: 2,
      moe_intermediate_size: expertWidth,
    }),
  };
}

const templateOf = ({ type, chatTemplate }: TinyGemma) =>
  chatTemplate ??
  (type === 'gemma3'
    ? gemmaTemplate('<start_of_turn>', '<end_of_turn>', '<start_of_image>')
    : gemmaTemplate('<|turn>', '<turn|>', '<|image|>'));

/** The files by name. */
export function tinyGemmaFolder(model: TinyGemma): Record<string, Buffer | object> {
  const { type, sight } = model;
  const drawing = drawText(model, 'folder');
  const name = { gemma3: 'Gemma3', gemma4: 'Gemma4', gemma4_unified: 'Gemma4Unified' }[type];
  const files = {
    'config.json': { architectures: [`${name}ForCausalLM`], ...textConfig(model) },
    'tokenizer.json': gemmaTokenizerJson(type === 'gemma3' ? ['<image_soft_token>'] : []),
    'tokenizer_config.json': {
      tokenizer_class: 'PreTrainedTokenizerFast',
      bos_token: '<bos>',
      eos_token: '<eos>',
      chat_template: templateOf(model),
    },
  };
  if (!sight) return { ...files, 'model.safetensors': encodeSafetensors(drawing.tensors) };
  drawSight(drawing, sight);
  const { config, processor } = sightConfig(sight);
  const imageToken =
    type === 'gemma3' ? { image_token_index: gemmaTokens.length } : { image_token_id: gemmaId('<|image|>') };
  const kind = { architectures: [`${name}ForConditionalGeneration`], model_type: type };
  return {
    ...files,
    'config.json': { ...kind, text_config: textConfig(model), ...imageToken, ...config },
    'preprocessor_config.json': processor,
    'model.safetensors': encodeSafetensors(drawing.tensors),
  };
}

export function ggufKeys(model: TinyGemma) {
  const layers = layersOf(model);
  const [local, global] = [layers[0], layers.find(({ isGlobal }) => isGlobal)];
  const shared = {
    block_count: layers.length,
    context_length: model.context ?? 2048,
    embedding_length: width,
    feed_forward_length: layers.map((layer) => layer.ffnWidth),
    'attention.head_count': heads,
    'attention.head_count_kv': layers.map(({ kvHeads }) => kvHeads),
    'attention.key_length': global.headSize,
    'attention.layer_norm_rms_epsilon': epsilon,
    'attention.sliding_window': window,
    'rope.freq_base': globalTheta,
  };
  if (model.type === 'gemma3') return { ...shared, 'rope.scaling.type': 'linear', 'rope.scaling.factor': 8 };
  return {
    ...shared,
    'attention.key_length_swa': local.headSize,
    'attention.sliding_window_pattern': layers.map(({ isGlobal }) => !isGlobal),
    'attention.shared_kv_layers': model.sharedLayers ?? 0,
    'rope.freq_base_swa': localTheta,
    embedding_length_per_layer_input: model.inputWidth ?? 0,
    final_logit_softcapping: logitCap,
    ...(model.experts && {
      expert_count: model.experts,
      expert_used_count: 2,
      expert_feed_forward_length: expertWidth,
    }),
  };
}

/** The files by name. Their folder can stand for the model. `keys` join the model's, and `alter` changes its tensors. */
export function tinyGemmaGgufs(
  model: TinyGemma,
  keys: object = {},
  alter = (tensors: StoredTensor[]) => tensors,
): Record<string, Buffer> {
  const architecture = model.type === 'gemma3' ? 'gemma3' : 'gemma4';
  const { tensors } = drawText(model, 'gguf');
  if (architecture === 'gemma4') {
    const pairs = model.headSize ?? 64;
    const divisors = Float32Array.from({ length: pairs }, (_, pair) => (pair < pairs / 4 ? 1 : 1e30));
    tensors.push({ name: 'rope_freqs.weight', type: 'F32', shape: [pairs], data: encodeFloats(divisors, 'F32') });
  }
  const metadata = {
    'general.architecture': architecture,
    ...Object.fromEntries(Object.entries(ggufKeys(model)).map(([key, value]) => [`${architecture}.${key}`, value])),
    ...gemmaTokenizerKeys(),
    'tokenizer.chat_template': templateOf(model),
    ...keys,
  };
  const files = { 'tiny-F32.gguf': encodeGguf({ metadata, tensors: alter(tensors) }) };
  if (!model.sight) return files;
  const projector = new Drawing('gguf', model.seed ?? 1);
  drawSight(projector, model.sight);
  // A real projector also hears.
  if (architecture === 'gemma4') {
    for (const name of ['a.blk.0.ffn_up', 'mm.a.input_projection']) projector.matrix(['', name], 4, 32);
  }
  return {
    ...files,
    'mmproj-tiny-F32.gguf': encodeGguf({ metadata: projectorKeys(model.sight), tensors: projector.tensors }),
  };
}
