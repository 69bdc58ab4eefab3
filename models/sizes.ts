import { CheckpointError } from './error.js';
import type { ModelSource } from './family.js';
import type { Settings } from './settings.js';

export interface Sizes {
  layers: number;
  width: number;
  ffnWidth: number;
  heads: number;
  kvHeads: number;
  headSize: number;
  context: number;
  normEpsilon: number;
}

const keysByFormat: Record<ModelSource['format'], Record<keyof Sizes, string>> = {
  safetensors: {
    layers: 'num_hidden_layers',
    width: 'hidden_size',
    ffnWidth: 'intermediate_size',
    heads: 'num_attention_heads',
    kvHeads: 'num_key_value_heads',
    headSize: 'head_dim',
    context: 'max_position_embeddings',
    normEpsilon: 'rms_norm_eps',
  },
  gguf: {
    layers: 'block_count',
    width: 'embedding_length',
    ffnWidth: 'feed_forward_length',
    heads: 'attention.head_count',
    kvHeads: 'attention.head_count_kv',
    headSize: 'attention.key_length',
    context: 'context_length',
    normEpsilon: 'attention.layer_norm_rms_epsilon',
  },
};

// Far above any real model. They keep a damaged number from sizing an array.
const mostLayers = 1024;
const largestHead = 1024;

/** A GGUF may have a list where a size differs by layer. */
function forLayer(settings: Settings, keys: string[], layer: number, layers: number): Settings {
  const own = keys.map((key) => {
    const value = settings.value(key);
    if (!Array.isArray(value)) return [key, value];
    if (value.length !== layers) settings.refuse(key, `but there are ${layers} layers`);
    return [key, value[layer]];
  });
  return settings.with(Object.fromEntries(own));
}

export function readSizes(source: ModelSource, layer: number = 0): Sizes {
  const keys = keysByFormat[source.format];
  const layers = source.settings.integer(keys.layers, 1, mostLayers) ?? source.settings.missing(keys.layers);
  const settings = forLayer(source.settings, [keys.heads, keys.kvHeads, keys.ffnWidth], layer, layers);
  const required = (key: string): number => settings.integer(key) ?? settings.missing(key);
  const width = required(keys.width);
  const heads = required(keys.heads);
  const kvHeads = settings.integer(keys.kvHeads) ?? heads;
  if (heads % kvHeads !== 0) settings.refuse(keys.kvHeads, `which does not divide the ${heads} query heads`);
  const headSize = settings.integer(keys.headSize) ?? width / heads;
  if (headSize % 2 !== 0 || headSize > largestHead) {
    throw new CheckpointError(`the head size is ${headSize}, but must be an even number up to ${largestHead}`);
  }
  return {
    layers,
    width,
    ffnWidth: required(keys.ffnWidth),
    heads,
    kvHeads,
    headSize,
    context: required(keys.context),
    normEpsilon: settings.positive(keys.normEpsilon) ?? settings.missing(keys.normEpsilon),
  };
}
