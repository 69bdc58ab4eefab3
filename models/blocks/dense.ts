import type { LayerTensors } from '../layer-tensors.js';
import type { Settings } from '../settings.js';
import type { Sizes } from '../sizes.js';
import type { Activation, DenseSpec } from '../spec.js';

/** Plain `gelu` is the form with the error function, which the engine lacks. */
const activations = new Map<string, Activation>([
  ['silu', 'silu'],
  ['swish', 'silu'],
  ['gelu_pytorch_tanh', 'gelu'],
  ['gelu_new', 'gelu'],
]);

export function readActivation(config: Settings): Activation {
  const found = activations.get(config.text('hidden_act') ?? 'silu');
  return found ?? config.refuse('hidden_act', 'but only silu and gelu_pytorch_tanh are supported');
}

export function denseBlock(layer: LayerTensors, { width, ffnWidth }: Sizes): DenseSpec {
  return {
    kind: 'dense',
    width: ffnWidth,
    gate: layer.linear('gate', width, ffnWidth),
    up: layer.linear('up', width, ffnWidth),
    down: layer.linear('down', ffnWidth, width),
  };
}
