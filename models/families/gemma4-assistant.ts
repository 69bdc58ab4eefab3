/** Google's drafter for a Gemma 4 model. Its layers are Gemma 4's shared layers, and the KV that they read is the target's. */
import { CheckpointError } from '../error.js';
import type { AssistantFamily } from '../family.js';
import type { AttentionSpec, LayerSpec, ModelSpec } from '../spec.js';
import { describeGemma4, gemma4 } from './gemma4.js';

const byFormat = {
  safetensors: { targetWidth: 'backbone_hidden_size', prefix: '' },
  gguf: { targetWidth: 'embedding_length_out', prefix: 'nextn.' },
};

const kvShapeOf = ({ window, kvHeads, headSize }: AttentionSpec): string =>
  `${kvHeads} KV heads of size ${headSize} and ${window === undefined ? 'no window' : `a window of ${window}`}`;

/** It reads the last of the target's layers that is local or global as it is, and keeps KV. */
function readingTarget(layer: LayerSpec, index: number, target: ModelSpec): LayerSpec {
  const own = layer.mixer as AttentionSpec;
  const keepers = target.layers.flatMap(({ mixer }) => (mixer.kind === 'attention' && mixer.key ? [mixer] : []));
  const sharedKv = keepers.findLastIndex(({ window }) => (window === undefined) === (own.window === undefined));
  const keeper = keepers[sharedKv];
  if (!keeper || kvShapeOf(keeper) !== kvShapeOf(own)) {
    throw new CheckpointError(
      `the assistant's layer ${index} reads ${kvShapeOf(own)}, but the target has ${keeper ? kvShapeOf(keeper) : 'no such layer'}`,
    );
  }
  // Its row stands for a position that has no KV yet, and that is one of the window's.
  return { ...layer, mixer: { ...own, sharedKv, window: own.window && own.window - 1, wholeImages: false } };
}

export const gemma4Assistant: AssistantFamily = {
  architectures: ['gemma4_assistant', 'gemma4_unified_assistant', 'gemma4-assistant'],
  targets: gemma4,
  describe(source, target) {
    const { settings, tensors } = source;
    const { targetWidth, prefix } = byFormat[source.format];
    const { rows: vocabulary, columns: width } = target.embedding;
    if ((settings.integer(targetWidth) ?? settings.missing(targetWidth)) !== width) {
      settings.refuse(targetWidth, `but the target's width is ${width}, so it is the assistant of another model`);
    }
    // These only narrow the head to some clusters of its rows.
    tensors.ignore(/^masked_(embedding\.|embd_)/);
    const { embedding, layers, ...rest } = describeGemma4(source, true);
    if (embedding.rows !== vocabulary) {
      throw new CheckpointError(`the assistant has ${embedding.rows} embeddings, but the target has ${vocabulary}`);
    }
    return {
      network: {
        ...rest,
        embedding,
        layers: layers.map((layer, index) => readingTarget(layer, index, target)),
        logitCap: undefined,
      },
      input: tensors.linear(`${prefix}pre_projection`, 2 * width, embedding.columns),
      output: tensors.linear(`${prefix}post_projection`, embedding.columns, width),
    };
  },
};
