/** Where each publisher's files keep the settings of a DFlash, DFlash2 or DSpark draft. */

import { readWindows } from '../blocks/windows.js';
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import { isRecord, type Settings } from '../settings.js';
import type { DflashDesign, ModelSpec } from '../spec.js';

export const metaArchitecture = 'muse_glimmer_assistant';
const defaultBlock = 16;
const longestBlock = 64;
const otherDesign = 'which belongs to another design of draft than DFlash, DFlash2 or DSpark';

/** The classes in `architectures` whose layers are Qwen3's. */
const designs = new Map<string, DflashDesign>([
  ['DFlashDraftModel', 'DFlash'],
  ['DFlash2DraftModel', 'DFlash2'],
  ['Qwen3DSparkModel', 'DSpark'],
  ['DSparkDraftModel', 'DSpark'],
  ['DSparkSpeculator', 'DSpark'],
]);

export interface Layout {
  design: DflashDesign;
  /** The settings of the layers. */
  settings: Settings;
  /** Those of the design: the sizes of its convolutions and heads, and the scale and cap of its logits. */
  own: Settings;
  names: { layers: string; context: string; contextNorm: string; finalNorm: string };
  /** Absent: spread over the target's layers. */
  taps?: number[];
  maskToken: number;
  trainedBlock: number;
  draftsFromAnchor: boolean;
  embeddingScale?: number;
  /** Each layer's `sliding_window`, as the file states it. */
  windows(layers: number): Array<number | undefined>;
  /** Absent: the design's default. */
  causal?: boolean;
}

const folderNames = { layers: 'layers', context: 'fc', contextNorm: 'hidden_norm', finalNorm: 'norm' };

/** Such folders give the `model_type` of their layers, so only their class tells them from a language model. */
export function draftClass(config: Settings): string | undefined {
  const classes = config.value('architectures');
  return Array.isArray(classes) ? classes.find((name) => /DFlash|DSpark/.test(name)) : undefined;
}

function refuseIf(settings: Settings, key: string, isOther: (value: unknown) => boolean): void {
  if (settings.value(key) !== undefined && isOther(settings.value(key))) settings.refuse(key, otherDesign);
}

const blockOf = (settings: Settings): number => settings.integer('block_size', 2, longestBlock) ?? defaultBlock;

/** GGUF and the speculators library name the layer that the stream enters. */
const layersBefore = (entered: number[] | undefined): number[] | undefined => entered?.map((layer) => layer - 1);

function ggufLayout(source: ModelSource): Layout {
  const { settings, tensors } = source;
  refuseIf(settings, 'hidden_activation', (name) => name !== 'silu');
  for (const key of ['attention.scale', 'attention.value_scale', 'attention.kv_lora_rank', 'hyper_connection.count'])
    refuseIf(settings, key, () => true);
  const maskToken = source.maskToken?.();
  if (maskToken === undefined) throw new CheckpointError('the file has no tokenizer.ggml.mask_token_id');
  const fromAnchor = settings.flag('sample_from_anchor');
  const isDspark = tensors.has('markov_w1.weight') || fromAnchor !== undefined;
  return {
    design: isDspark ? 'DSpark' : tensors.has('selector_hidden.weight') ? 'DFlash2' : 'DFlash',
    settings,
    own: settings,
    names: { layers: 'blk', context: 'fc', contextNorm: 'enc.output_norm', finalNorm: 'output_norm' },
    taps: layersBefore(settings.numbers('target_layers') ?? settings.missing('target_layers')),
    maskToken,
    trainedBlock: blockOf(settings),
    draftsFromAnchor: fromAnchor ?? isDspark,
    embeddingScale: settings.positive('embedding_scale'),
    windows: (layers) => readWindows(source, layers),
    causal: settings.flag('attention.causal'),
  };
}

function metaLayout(settings: Settings): Layout {
  return {
    design: 'DFlash',
    settings,
    own: settings,
    names: { ...folderNames, context: 'encoder.fc', contextNorm: 'encoder.output_norm_enc' },
    taps: settings.numbers('target_layer_ids') ?? settings.missing('target_layer_ids'),
    maskToken: settings.integer('mask_token_id', 0) ?? settings.missing('mask_token_id'),
    trainedBlock: blockOf(settings),
    draftsFromAnchor: false,
    windows(layers) {
      const kinds = settings.texts('layer_types') ?? new Array<string>(layers).fill('sliding_attention');
      if (kinds.length !== layers) settings.refuse('layer_types', `but there are ${layers} layers`);
      return kinds.map((kind) => (kind === 'sliding_attention' ? settings.integer('sliding_window') : undefined));
    },
    causal: settings.flag('is_causal'),
  };
}

/** The keys of the object under `key`, and behind them the other keys. */
function flattened(settings: Settings, key: string): Settings {
  const inner = settings.object(key) && settings.value(key);
  return isRecord(inner) ? settings.with(inner) : settings;
}

/** z-lab has the draft's keys in `dflash_config`. DeepSeek has them at the top, as has the speculators library. */
function folderLayout(source: ModelSource, target: ModelSpec): Layout {
  const config = source.settings;
  const design =
    designs.get(draftClass(config) ?? '') ??
    config.refuse('architectures', `but the drafts that load are ${[...designs.keys()].join(', ')}`);
  const settings = flattened(config, 'transformer_layer_config');
  const own = flattened(settings, 'dflash_config');
  refuseIf(own, 'markov_head_type', (kind) => kind !== 'vanilla');
  refuseIf(own, 'attention_value_scale', (scale) => scale !== 1);
  const targetLayers = target.layers.length;
  if ((own.integer('num_target_layers') ?? targetLayers) !== targetLayers) {
    own.refuse('num_target_layers', `but the target has ${targetLayers} layers`);
  }
  const entered = own.numbers('aux_hidden_state_layer_ids');
  const isSpeculators = entered !== undefined || settings !== config;
  const everywhere = own.flag('use_swa') && (own.integer('swa_window_size') ?? own.integer('sliding_window'));
  return {
    design,
    settings,
    own,
    names: folderNames,
    taps: layersBefore(entered) ?? own.numbers('target_layer_ids'),
    maskToken: own.integer('mask_token_id', 0) ?? own.missing('mask_token_id'),
    trainedBlock: blockOf(own),
    draftsFromAnchor: own.flag('sample_from_anchor') ?? (design === 'DSpark' && !isSpeculators),
    embeddingScale: own.positive('input_embedding_scale') ?? rootScale(target),
    windows: (layers) =>
      everywhere ? new Array<number>(layers).fill(everywhere) : readWindows({ ...source, settings }, layers),
    causal: own.flag('is_causal') ?? own.flag('causal'),
  };
}

/** Gemma's embedding layer itself multiplies by the root of the width, so its drafts were trained with that. */
function rootScale({ embedding, embeddingScale = 1 }: ModelSpec): number | undefined {
  return Math.abs(embeddingScale / Math.sqrt(embedding.columns) - 1) < 1e-6 ? embeddingScale : undefined;
}

export function readLayout(source: ModelSource, target: ModelSpec): Layout {
  if (source.format === 'gguf') return ggufLayout(source);
  const isMeta = source.settings.text('model_type') === metaArchitecture;
  const layout = isMeta ? metaLayout(source.settings) : folderLayout(source, target);
  refuseIf(layout.own, 'rope_is_neox_style', (isNeox) => !isNeox);
  refuseIf(layout.own, 'hidden_act', (name) => name !== 'silu');
  return layout;
}
