import type { ModelSource } from '../family.js';
import type { Settings } from '../settings.js';

type Windows = Array<number | undefined>;
type Slides = (layer: number) => boolean;

/** The default of `max_window_layers` in transformers. */
const defaultFullLayers = 28;

/** The last layer of each period sees everything. */
export function withPeriod(period: number): Slides {
  return (layer) => (layer + 1) % period !== 0;
}

function configPattern(config: Settings, layers: number): Slides | undefined {
  const kinds = config.texts('layer_types');
  if (!kinds) return undefined;
  if (kinds.length !== layers || kinds.some((kind) => kind !== 'full_attention' && kind !== 'sliding_attention')) {
    config.refuse('layer_types', `but needs full_attention or sliding_attention for each of ${layers} layers`);
  }
  return (layer) => kinds[layer] === 'sliding_attention';
}

/** A flag for each layer, or a period. */
function ggufPattern(settings: Settings, layers: number): Slides | undefined {
  const key = 'attention.sliding_window_pattern';
  const pattern = settings.value(key);
  if (pattern === undefined) return undefined;
  if (!Array.isArray(pattern)) return withPeriod(settings.integer(key) ?? 1);
  if (pattern.length !== layers) settings.refuse(key, `but there are ${layers} layers`);
  return (layer) => Boolean(pattern[layer]);
}

const windowKeys = { gguf: 'attention.sliding_window', safetensors: 'sliding_window' };

/** For a family that always has a window. `usual` serves a file that does not say which layers slide. */
export function requireWindows({ format, settings }: ModelSource, layers: number, usual: Slides): Windows {
  const window = settings.integer(windowKeys[format]) ?? settings.missing(windowKeys[format]);
  const slides = (format === 'gguf' ? ggufPattern : configPattern)(settings, layers) ?? usual;
  return Array.from({ length: layers }, (_, layer) => (slides(layer) ? window : undefined));
}

/** Each layer's window, or undefined where it sees everything. */
export function readWindows(source: ModelSource, layers: number): Windows {
  const { format, settings } = source;
  // Configs carry a `sliding_window` even when they do not use it.
  if (format === 'safetensors' && !settings.flag('use_sliding_window')) return [];
  if (!settings.integer(windowKeys[format], 0)) return [];
  const fullLayers = format === 'gguf' ? layers : (settings.integer('max_window_layers', 0) ?? defaultFullLayers);
  return requireWindows(source, layers, (layer) => layer >= fullLayers);
}
