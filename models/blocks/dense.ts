import type { LayerTensors } from '../layer-tensors.js';
import type { Sizes } from '../sizes.js';
import type { DenseSpec } from '../spec.js';

export function denseBlock(layer: LayerTensors, { width, ffnWidth }: Sizes): DenseSpec {
  return {
    kind: 'dense',
    width: ffnWidth,
    gate: layer.linear('gate', width, ffnWidth),
    up: layer.linear('up', width, ffnWidth),
    down: layer.linear('down', ffnWidth, width),
  };
}
