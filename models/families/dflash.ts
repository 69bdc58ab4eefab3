/** DFlash drafts, in z-lab's and Meta's safetensors and in GGUF. They borrow the target's embedding and head. */

import { readWindows } from '../blocks/windows.js';
import { describeLayers } from '../decoder.js';
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { DflashCheckpoint, ModelSpec } from '../spec.js';

const metaArchitecture = 'muse_glimmer_assistant';
const defaultBlock = 16;
const longestBlock = 64;
const otherDesign = 'which belongs to another design of draft than DFlash';

/** What differs between the three layouts. */
interface Layout {
  names: { layers: string; context: string; contextNorm: string; finalNorm: string };
  taps: number[];
  maskToken: number;
  trainedBlock: number;
  /** How far back each layer sees, beyond a row's own position. */
  reaches: Array<number | undefined>;
}

/** z-lab's drafts call themselves `qwen3`, and give themselves away only in `architectures`. */
export function isDflash(architecture: string, settings?: Settings): boolean {
  const classes = settings?.value('architectures');
  const isZlab = Array.isArray(classes) && classes.includes('DFlashDraftModel');
  return isZlab || architecture === 'dflash' || architecture === metaArchitecture;
}

function refuseIf(settings: Settings | undefined, key: string, isOther: (value: unknown) => boolean): void {
  if (settings?.value(key) !== undefined && isOther(settings.value(key))) settings.refuse(key, otherDesign);
}

function ggufLayout(source: ModelSource, layers: number): Layout {
  const { settings } = source;
  refuseIf(settings, 'attention.causal', Boolean);
  refuseIf(settings, 'hidden_activation', (name) => name !== 'silu');
  for (const key of ['embedding_scale', 'attention.scale', 'attention.value_scale'])
    refuseIf(settings, key, () => true);
  const maskToken = source.maskToken?.();
  if (maskToken === undefined) throw new CheckpointError('the file has no tokenizer.ggml.mask_token_id');
  return {
    names: { layers: 'blk', context: 'fc', contextNorm: 'enc.output_norm', finalNorm: 'output_norm' },
    // GGUF names the layer that the stream enters.
    taps: (settings.numbers('target_layers') ?? settings.missing('target_layers')).map((layer) => layer - 1),
    maskToken,
    trainedBlock: settings.integer('block_size', 2, longestBlock) ?? defaultBlock,
    reaches: readWindows(source, layers),
  };
}

function metaLayout({ settings }: ModelSource, layers: number): Layout {
  const window = settings.integer('sliding_window');
  const kinds = settings.texts('layer_types') ?? new Array<string>(layers).fill('sliding_attention');
  if (kinds.length !== layers) settings.refuse('layer_types', `but there are ${layers} layers`);
  return {
    names: { layers: 'layers', context: 'encoder.fc', contextNorm: 'encoder.output_norm_enc', finalNorm: 'norm' },
    taps: settings.numbers('target_layer_ids') ?? settings.missing('target_layer_ids'),
    maskToken: settings.integer('mask_token_id', 0) ?? settings.missing('mask_token_id'),
    trainedBlock: settings.integer('block_size', 2, longestBlock) ?? defaultBlock,
    reaches: kinds.map((kind) => (kind === 'sliding_attention' ? window : undefined)),
  };
}

/** Evenly from the second layer to the third from last, rounded as Python rounds. */
function spreadTaps(count: number, targetLayers: number): number[] {
  if (count === 1) return [Math.floor(targetLayers / 2)];
  return Array.from({ length: count }, (_, index) => {
    const place = 1 + (index * (targetLayers - 4)) / (count - 1);
    return place % 1 === 0.5 ? 2 * Math.round(place / 2) : Math.round(place);
  });
}

function zlabLayout(source: ModelSource, layers: number, targetLayers: number): Layout {
  const { settings } = source;
  const own = settings.object('dflash_config') ?? settings.missing('dflash_config');
  refuseIf(own, 'causal', Boolean);
  if ((settings.integer('num_target_layers') ?? targetLayers) !== targetLayers) {
    settings.refuse('num_target_layers', `but the target has ${targetLayers} layers`);
  }
  const everywhere = own.flag('use_swa') && (own.integer('swa_window_size') ?? settings.integer('sliding_window'));
  const block = (from: Settings): number | undefined => from.integer('block_size', 2, longestBlock);
  return {
    names: { layers: 'layers', context: 'fc', contextNorm: 'hidden_norm', finalNorm: 'norm' },
    taps: own.numbers('target_layer_ids') ?? spreadTaps(layers, targetLayers),
    maskToken: own.integer('mask_token_id', 0) ?? own.missing('mask_token_id'),
    trainedBlock: block(own) ?? block(settings) ?? defaultBlock,
    reaches: everywhere ? new Array<number>(layers).fill(everywhere) : readWindows(source, layers),
  };
}

function readLayout(source: ModelSource, layers: number, targetLayers: number): Layout {
  if (source.format === 'gguf') return ggufLayout(source, layers);
  const { settings } = source;
  refuseIf(settings, 'is_causal', Boolean);
  refuseIf(settings, 'rope_is_neox_style', (isNeox) => !isNeox);
  refuseIf(settings, 'hidden_act', (name) => name !== 'silu');
  const isMeta = settings.text('model_type') === metaArchitecture;
  return isMeta ? metaLayout(source, layers) : zlabLayout(source, layers, targetLayers);
}

function checkFit({ taps, maskToken }: Layout, width: number, { embedding, layers }: ModelSpec): void {
  if (width !== embedding.columns) {
    throw new CheckpointError(`the draft's width is ${width}, but the target's is ${embedding.columns}`);
  }
  if (taps.length === 0 || taps.some((tap) => layers[tap] === undefined)) {
    throw new CheckpointError(`the draft taps layers [${taps}], but the target's go from 0 to ${layers.length - 1}`);
  }
  if (maskToken >= embedding.rows) {
    throw new CheckpointError(`the draft's mask id is ${maskToken}, but the target has ${embedding.rows} embeddings`);
  }
}

export function describeDflash(source: ModelSource, target: ModelSpec): DflashCheckpoint {
  const { tensors } = source;
  const sizes = readSizes(source);
  const { width } = sizes;
  const layout = readLayout(source, sizes.layers, target.layers.length);
  checkFit(layout, width, target);
  const { names, taps, maskToken, trainedBlock, reaches } = layout;
  const { normEpsilon: epsilon } = sizes;
  const network: ModelSpec = {
    trainedContext: sizes.context,
    embedding: { ...target.embedding },
    layers: describeLayers(source, {
      // In GGUF too, whatever the target does.
      pairing: 'halves',
      hasHeadNorms: true,
      names: { layers: names.layers },
      attention: ({ index }) => ({
        causal: false,
        ...(reaches[index] !== undefined && { window: reaches[index] + 1 }),
      }),
    }),
    finalNorm: tensors.norm(names.finalNorm, width, epsilon),
  };
  const context = { weight: tensors.matrix(`${names.context}.weight`, taps.length * width, width) };
  const contextNorm = tensors.norm(names.contextNorm, width, epsilon);
  // Other designs share the name, and show only in tensors of their own.
  tensors.checkAllTaken('DFlash');
  return { network, featureNorm: { weight: 1, epsilon }, context, contextNorm, taps, maskToken, trainedBlock };
}
