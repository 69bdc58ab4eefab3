/** Networks whose layers differ in shape, each beside one of a single shape that must compute the same. */
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { tinyModel } from '../support/tiny-model.js';

const open = (options: object) => openCheckpoint(tinyModel({ format: 'gguf', type: 'F16', ...options }));

/** A projection's rows, twice. */
const doubled = ({ weight }) => ({
  weight: { ...weight, rows: 2 * weight.rows, laterRuns: [{ file: weight.file, offset: weight.offset }] },
});

/** Two KV heads that are equal are one KV head. */
export function withUnlikeKvHeads() {
  const checkpoint = open({ kvHeads: 1, layers: 3 });
  const spec = structuredClone(checkpoint.spec);
  const { mixer } = spec.layers[1];
  Object.assign(mixer, { kvHeads: 2, key: doubled(mixer.key), value: doubled(mixer.value) });
  return { unlike: { ...checkpoint, spec }, alike: checkpoint };
}

/** As in Gemma 4, the layers have other head sizes, ropes and windows. */
export function withUnlikeHeadSizes() {
  const checkpoint = open({ window: 37, layers: 3 });
  const wide = open({ headSize: 256, heads: 2, kvHeads: 1, ffnWidth: 64, layers: 3, seed: 2 });
  const layers = checkpoint.spec.layers.with(1, wide.spec.layers[1]);
  return { ...checkpoint, spec: { ...checkpoint.spec, layers: [...layers, checkpoint.spec.layers[1]] } };
}
