import type { ModelSource } from './family.js';
import type { Settings } from './settings.js';

type Windows = Array<number | undefined>;

/** The default of `max_window_layers` in transformers. */
const defaultFullLayers = 28;

function configWindows(config: Settings, layers: number): Windows {
  // Configs carry a `sliding_window` even when they do not use it.
  const window = config.flag('use_sliding_window') ? config.integer('sliding_window') : undefined;
  if (window === undefined) return [];
  const kinds = config.texts('layer_types');
  if (!kinds) {
    const fullLayers = config.integer('max_window_layers', 0) ?? defaultFullLayers;
    return Array.from({ length: layers }, (_, layer) => (layer >= fullLayers ? window : undefined));
  }
  if (kinds.length !== layers || kinds.some((kind) => kind !== 'full_attention' && kind !== 'sliding_attention')) {
    config.refuse('layer_types', `but needs full_attention or sliding_attention for each of ${layers} layers`);
  }
  return kinds.map((kind) => (kind === 'sliding_attention' ? window : undefined));
}

/** The pattern is a flag for each layer, or a period whose last layer sees everything. */
function ggufWindows(attention: Settings, layers: number): Windows {
  const window = attention.integer('sliding_window', 0);
  const pattern = attention.value('sliding_window_pattern');
  if (!window || pattern === undefined) return [];
  if (Array.isArray(pattern)) {
    if (pattern.length !== layers) attention.refuse('sliding_window_pattern', `but there are ${layers} layers`);
    return pattern.map((slides) => (slides ? window : undefined));
  }
  const period = attention.integer('sliding_window_pattern') ?? 1;
  return Array.from({ length: layers }, (_, layer) => ((layer + 1) % period === 0 ? undefined : window));
}

/** Each layer's window, or undefined where it sees everything. */
export function readWindows({ format, settings }: ModelSource, layers: number): Windows {
  return format === 'gguf' ? ggufWindows(settings.under('attention.'), layers) : configWindows(settings, layers);
}
