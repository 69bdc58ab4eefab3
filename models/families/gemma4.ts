import { denseBlock } from '../blocks/dense.js';
import { expertsBlock, folderExperts, ggufExperts, readExpertSizes } from '../blocks/experts.js';
import { readRope } from '../blocks/rope.js';
import { requireWindows, withPeriod } from '../blocks/windows.js';
import { describeDecoder } from '../decoder.js';
import { CheckpointError } from '../error.js';
import type { Family, ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { AttentionSpec, FeedForwardSpec, LayerInputsSpec, LayerSpec, ModelSpec, RopeSpec } from '../spec.js';
import {
  asLocal,
  configRope,
  gemmaNames,
  gemmaSampling,
  globalRope,
  postNorms,
  textSource,
  usualPeriod,
  withScales,
} from './gemma.js';
import { gemma4OllamaMends } from './gemma-ollama.js';

const defaults = { num_hidden_layers: 30, sliding_window: 512, hidden_size_per_layer_input: 256 };
const unifiedDefaults = {
  num_hidden_layers: 30,
  sliding_window: 1024,
  max_position_embeddings: 262_144,
  use_bidirectional_attention: 'vision',
};

const byFormat = {
  safetensors: {
    sharedLayers: 'num_kv_shared_layers',
    inputWidth: 'hidden_size_per_layer_input',
    inputEmbedding: 'embed_tokens_per_layer',
    inputProjection: 'per_layer_model_projection',
    inputNorm: 'per_layer_projection_norm',
    inputGate: 'per_layer_input_gate',
    inputOutput: 'per_layer_projection',
    inputPostNorm: 'post_per_layer_input_norm',
    outputScale: 'layer_scalar',
    routerGain: 'router.scale',
    expertScales: 'router.per_expert_scale',
    expertsNorm: 'pre_feedforward_layernorm_2',
    blockPostNorm: 'post_feedforward_layernorm',
  },
  gguf: {
    sharedLayers: 'attention.shared_kv_layers',
    inputWidth: 'embedding_length_per_layer_input',
    inputEmbedding: 'per_layer_token_embd',
    inputProjection: 'per_layer_model_proj',
    inputNorm: 'per_layer_proj_norm',
    inputGate: 'inp_gate',
    inputOutput: 'proj',
    inputPostNorm: 'post_norm',
    outputScale: 'layer_output_scale.weight',
    routerGain: 'ffn_gate_inp.scale',
    expertScales: 'ffn_down_exps.scale',
    expertsNorm: 'pre_ffw_norm_2',
    blockPostNorm: 'post_ffw_norm',
  },
};

const inputWidthOf = ({ format, settings }: ModelSource): number =>
  settings.integer(byFormat[format].inputWidth, 0, 1 << 14) ?? 0;

/** A GGUF has no key for it. Of the released models, those with per-layer inputs are the causal ones. */
function seesWholeImages(source: ModelSource): boolean {
  if (source.format === 'gguf') return inputWidthOf(source) === 0;
  const key = 'use_bidirectional_attention';
  const kind = source.settings.text(key);
  if (kind !== undefined && kind !== 'vision') source.settings.refuse(key, 'but only vision is supported');
  return kind === 'vision';
}

/** transformers saves these two for each global layer, and Google's files have them once. */
function globalHeads(source: ModelSource, layer: number): Pick<AttentionSpec, 'headSize' | 'kvHeads'> {
  const { settings } = source;
  if (source.format === 'gguf') {
    const { headSize, kvHeads } = readSizes(source, layer);
    return { headSize, kvHeads };
  }
  const all = settings.object('per_layer_config');
  const key = Object.keys(settings.value('per_layer_config') ?? {}).find((one) => Number(one) === layer);
  const own = key === undefined ? undefined : all?.object(key);
  const kvHeads = settings.flag('attention_k_eq_v') ? settings.integer('num_global_key_value_heads') : undefined;
  const replaced = all
    ? { head_dim: own?.value('head_dim'), num_key_value_heads: own?.value('num_key_value_heads') }
    : { head_dim: settings.integer('global_head_dim') ?? 512, num_key_value_heads: kvHeads };
  const given = Object.fromEntries(Object.entries(replaced).filter(([, value]) => value !== undefined));
  const sizes = readSizes({ ...source, settings: settings.with(given) }, layer);
  return { headSize: sizes.headSize, kvHeads: sizes.kvHeads };
}

/** Only the first pairs of a global head turn. A GGUF divides the others' frequencies by 1e30. */
function proportionalRope(source: ModelSource, headSize: number): RopeSpec {
  const stated = configRope(source.settings, 'full_attention');
  const usual = { rope_type: 'proportional', partial_rotary_factor: 0.25, rope_theta: 1e6 };
  const config = Object.keys(stated).length > 0 ? stated : usual;
  const keys = Settings.of('rope_parameters', { ...config });
  const isCut = source.format !== 'gguf' && keys.text('rope_type') === 'proportional';
  const whole = { rope_type: 'linear', rope_theta: keys.value('rope_theta'), factor: keys.value('factor') ?? 1 };
  const rope = globalRope(source, isCut ? whole : config, headSize);
  const turning = Math.floor(((isCut ? (keys.positive('partial_rotary_factor') ?? 1) : 1) * headSize) / 2);
  return { ...rope, frequencies: rope.frequencies.map((value, pair) => (pair < turning && value > 1e-20 ? value : 0)) };
}

/** The layers of one network, each of which is local or global, and keeps KV or reads another's. */
class Layers {
  readonly local: ModelSource;
  private readonly names: (typeof byFormat)['gguf'];
  private readonly width: number;
  private readonly windows: Array<number | undefined>;
  private readonly firstShared: number;
  private readonly globalRope: RopeSpec;
  private readonly localRope: RopeSpec;

  constructor(
    private readonly source: ModelSource,
    private readonly readsOtherKv: boolean,
  ) {
    const { format, settings } = source;
    const { width, layers } = readSizes(source);
    this.names = byFormat[format];
    this.width = width;
    // transformers makes the last layer global, whatever its config says.
    this.windows = requireWindows(source, layers, withPeriod(usualPeriod)).with(-1, undefined);
    this.firstShared = readsOtherKv ? 0 : layers - (settings.integer(this.names.sharedLayers, 0, layers) ?? 0);
    this.globalRope = proportionalRope(source, globalHeads(source, layers - 1).headSize);
    this.local = asLocal(source, configRope(settings, 'sliding_attention'));
    this.localRope = readRope(this.local, readSizes(this.local), { pairing: 'halves' });
  }

  attention(layer: LayerTensors): AttentionSpec {
    const { index } = layer;
    const window = this.windows[index];
    const local = readSizes(this.local, index);
    const { heads } = local;
    const { headSize, kvHeads } = window === undefined ? globalHeads(this.source, index) : local;
    return {
      kind: 'attention',
      heads,
      kvHeads,
      headSize,
      scale: 1,
      window,
      wholeImages: seesWholeImages(this.source) && window !== undefined,
      rope: window === undefined ? this.globalRope : this.localRope,
      query: layer.linear('query', this.width, heads * headSize),
      queryNorm: layer.norm('queryNorm', headSize),
      ...(index < this.firstShared ? this.ownKv(layer, kvHeads, headSize) : { sharedKv: this.ownerOf(layer) }),
      output: layer.linear('output', heads * headSize, this.width),
    };
  }

  feedForward(layer: LayerTensors): FeedForwardSpec[] {
    const { source, names, width } = this;
    const { format, settings, tensors } = source;
    const sizes = readSizes(source, layer.index);
    const isDoubled = layer.index >= this.firstShared && settings.flag('use_double_wide_mlp');
    const dense = denseBlock(layer, { ...sizes, ffnWidth: (isDoubled ? 2 : 1) * sizes.ffnWidth });
    const hasExperts = format === 'gguf' ? settings.integer('expert_count', 0) : settings.flag('enable_moe_block');
    if (!hasExperts) return [dense];

    const expertSizes = readExpertSizes(source, width, 'moe_intermediate_size', 'top_k_experts');
    const weights =
      format === 'gguf'
        ? ggufExperts(layer, expertSizes, false)
        : folderExperts(layer, expertSizes, 'router.proj', 'experts');
    const routerGain = tensors.vector(layer.prefix + names.routerGain, width);
    const scalesName = layer.prefix + names.expertScales;
    // The converter folds these into the scales of NVFP4 experts, which their matrix has then taken in.
    const isFolded = format === 'gguf' && weights.down.weight.packing !== undefined;
    const experts = {
      ...expertsBlock(expertSizes, weights),
      routerNorm: { weight: { ...routerGain, times: width ** -0.5 }, epsilon: layer.epsilon },
      inputNorm: layer.normNamed(names.expertsNorm, width),
      scales: isFolded ? undefined : tensors.vector(scalesName, expertSizes.experts),
    };
    return [dense, experts].map((block, at) => ({
      ...block,
      postNorm: layer.normNamed(`${names.blockPostNorm}_${at + 1}`, width),
    }));
  }

  rest(layer: LayerTensors): Partial<LayerSpec> {
    const { source, names, width } = this;
    const { tensors } = source;
    const inputWidth = inputWidthOf(source);
    const scaleName = layer.prefix + names.outputScale;
    return {
      ...postNorms(source, layer, width),
      ...(inputWidth > 0 && {
        input: {
          gate: tensors.linear(layer.prefix + names.inputGate, width, inputWidth),
          output: tensors.linear(layer.prefix + names.inputOutput, inputWidth, width),
          postNorm: layer.normNamed(names.inputPostNorm, width),
        },
      }),
      ...(tensors.has(scaleName) && { outputScale: source.readFloats(tensors.vector(scaleName, 1))[0] }),
    };
  }

  private ownKv(layer: LayerTensors, kvHeads: number, headSize: number): Partial<AttentionSpec> {
    const { format, settings } = this.source;
    const isGlobal = this.windows[layer.index] === undefined;
    const keysAreValues = isGlobal && (format === 'gguf' ? !layer.has('value') : settings.flag('attention_k_eq_v'));
    return {
      key: layer.linear('key', this.width, kvHeads * headSize),
      keyNorm: layer.norm('keyNorm', headSize),
      value: keysAreValues ? undefined : layer.linear('value', this.width, kvHeads * headSize),
      valueNorm: { weight: 1, epsilon: layer.epsilon },
    };
  }

  /** The last layer of its kind that keeps KV. A file may still hold the matrices that this one has no use for. */
  private ownerOf(layer: LayerTensors): number | undefined {
    const own = layer.prefix.replaceAll('.', '\\.');
    layer.table.ignore(new RegExp(`^${own}(attn_[kv]|self_attn\\.[kv]_)`));
    if (this.readsOtherKv) return undefined;
    const owner = this.windows.slice(0, this.firstShared).lastIndexOf(this.windows[layer.index]);
    if (owner >= 0) return owner;
    throw new CheckpointError(`layer ${layer.index} shares the KV of an earlier layer of its kind, and there is none`);
  }
}

function layerInputs(source: ModelSource, { embedding, layers, finalNorm }: ModelSpec): LayerInputsSpec | undefined {
  const width = inputWidthOf(source);
  if (width === 0) return undefined;
  const { tensors } = source;
  const names = byFormat[source.format];
  const start = source.format === 'gguf' ? '' : embedding.name.replace(/embed_tokens\.weight$/, '');
  return {
    width,
    embedding: tensors.matrix(`${start}${names.inputEmbedding}.weight`, layers.length * width, embedding.rows),
    embeddingScale: Math.sqrt(width),
    projection: tensors.linear(start + names.inputProjection, embedding.columns, layers.length * width),
    // The projection is divided by the root of the model's width, which a norm undoes for all but its epsilon.
    norm: tensors.norm(start + names.inputNorm, width, finalNorm.epsilon * embedding.columns),
    scale: Math.SQRT1_2,
  };
}

/** With `readsOtherKv`, no layer keeps KV, and the caller says whose each one reads. */
export function describeGemma4(whole: ModelSource, readsOtherKv: boolean = false): ModelSpec {
  const isUnified = whole.settings.text('model_type')?.includes('unified');
  const source = textSource(whole, isUnified ? unifiedDefaults : defaults);
  source.tensors.ignore(/^model\.(vision_tower|vision_embedder|embed_vision|audio_tower|embed_audio)\./);
  const layers = new Layers(source, readsOtherKv);
  const spec = describeDecoder(layers.local, {
    pairing: 'halves',
    names: gemmaNames(source),
    mixer: (layer) => layers.attention(layer),
    feedForward: (layer) => layers.feedForward(layer),
    layer: (layer) => layers.rest(layer),
  });
  return { ...withScales(spec, source.settings), layerInputs: layerInputs(source, spec) };
}

const markup = ['turn', 'tool', 'tool_call', 'tool_response', 'channel', 'image'].flatMap((name) => [
  `<|${name}>`,
  `<${name}|>`,
]);

/** The text model of Google's Gemma 4. */
export const gemma4: Family = {
  architectures: ['gemma4', 'gemma4_text', 'gemma4_unified', 'gemma4_unified_text'],
  // The model opens a tool's response itself, once it has made its calls.
  chatProfiles: [{ marker: '<turn|>', stopTokens: ['<eos>', '<turn|>', '<|tool_response>'], completesFolders: true }],
  tokenMends: { control: [...markup, '<|"|>', '<|think|>', '<|image|>'], needsBos: true },
  ollamaMends: gemma4OllamaMends,
  samplingAdvice: gemmaSampling,
  describe: (whole) => describeGemma4(whole),
};
