import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import type { Settings } from '../settings.js';
import type { DenseSpec } from '../spec.js';
import { sliceOutputs } from '../tensor-table.js';
import { llamaPairing } from './llama.js';

const keysByFormat: Record<ModelSource['format'], Record<'embedding' | 'scores' | 'residual' | 'logits', string>> = {
  safetensors: {
    embedding: 'embedding_multiplier',
    scores: 'attention_multiplier',
    residual: 'residual_multiplier',
    logits: 'logits_scaling',
  },
  gguf: { embedding: 'embedding_scale', scores: 'attention.scale', residual: 'residual_scale', logits: 'logit_scale' },
};

function refuseHybrids(config: Settings): void {
  if (config.text('model_type') !== 'granitemoehybrid') return;
  const kinds = config.texts('layer_types') ?? config.missing('layer_types');
  if (kinds.some((kind) => kind !== 'attention' && kind !== 'full_attention')) {
    config.refuse('layer_types', 'but only the dense Granite models are supported, which have no Mamba layers');
  }
  if (config.integer('num_local_experts', 0)) {
    config.refuse('num_local_experts', 'but only the dense Granite models are supported');
  }
}

/** Granite 4 keeps the gate's rows and then those of `up` in one matrix. */
function sharedMlp(config: Settings, { table, prefix }: LayerTensors): DenseSpec {
  const required = (key: string): number => config.integer(key) ?? config.missing(key);
  const [width, ffnWidth] = [required('hidden_size'), required('shared_intermediate_size')];
  const fused = table.linear(`${prefix}shared_mlp.input_linear`, width, 2 * ffnWidth);
  return {
    kind: 'dense',
    width: ffnWidth,
    gate: sliceOutputs(fused, 0, ffnWidth),
    up: sliceOutputs(fused, ffnWidth, ffnWidth),
    down: table.linear(`${prefix}shared_mlp.output_linear`, ffnWidth, width),
  };
}

/** IBM's dense Granite 3 and 4: Llama with four factors. */
export const granite: Family = {
  architectures: ['granite', 'granitemoehybrid'],
  chatProfiles: [{ marker: '<|start_of_role|>', stopTokens: ['<|end_of_text|>'] }],
  checkConfig: refuseHybrids,
  describe(source) {
    const { format, settings } = source;
    const keys = keysByFormat[format];
    const isHybridFolder = settings.text('model_type') === 'granitemoehybrid';
    refuseHybrids(settings);
    // In a Granite GGUF, `finetuned` says whether there is a rope.
    const rotates = isHybridFolder
      ? settings.text('position_embedding_type') === 'rope'
      : settings.flag('rope.scaling.finetuned') !== false;
    const scale = settings.positive(keys.scores) ?? (format === 'gguf' ? undefined : 1);
    const spec = describeDecoder(source, {
      pairing: llamaPairing(source),
      attention: (_, { rope }) => ({ scale, rope: rotates ? rope : undefined }),
      feedForward: (layer) => (isHybridFolder ? [sharedMlp(settings, layer)] : undefined),
    });
    return {
      ...spec,
      embeddingScale: settings.positive(keys.embedding),
      layers: spec.layers.map((layer) => ({ ...layer, residualScale: settings.positive(keys.residual) })),
      logitScale: 1 / (settings.positive(keys.logits) ?? 1),
    };
  },
};
