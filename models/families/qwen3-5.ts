/** Qwen3.5, 3.6 and 3.8, and Qwen3-Next: three of every four layers have a DeltaNet in place of attention. */
import { deltaNetBlock, readDeltaSizes } from '../blocks/delta-net.js';
import { sharedExpert } from '../blocks/experts.js';
import { type DecoderTraits, describeDecoder, describeLayers } from '../decoder.js';
import { CheckpointError } from '../error.js';
import type { Family, ModelSource, SamplingDefaults } from '../family.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { ModelSpec, MtpCheckpoint, Norm, RopeSpec } from '../spec.js';
import { chatMl } from './chat-profiles.js';
import { routedExperts } from './qwen-moe.js';

interface Kind {
  hasExperts: boolean;
  seesImages: boolean;
}

const defaultSections = [11, 11, 10];

const mtpNames = {
  safetensors: { projection: 'fc', embedding: 'pre_fc_norm_embedding', hidden: 'pre_fc_norm_hidden', final: 'norm' },
  gguf: { projection: 'eh_proj', embedding: 'enorm', hidden: 'hnorm', final: 'shared_head_norm' },
};

/** The settings of the text model, without the layers of its MTP head, and with the defaults of transformers. */
function textSource(whole: ModelSource, { hasExperts }: Kind): ModelSource {
  const { format, settings } = whole;
  // A network with experts need not state the width of a dense block.
  const unused = hasExperts ? { intermediate_size: 1, feed_forward_length: 1 } : {};
  if (format === 'gguf') {
    const layers = settings.integer('block_count') ?? settings.missing('block_count');
    const own = layers - (settings.integer('nextn_predict_layers', 0, layers - 1) ?? 0);
    return { ...whole, settings: settings.with({ ...unused, block_count: own }) };
  }
  const text = settings.object('text_config') ?? settings;
  const defaults = {
    ...(!text.value('intermediate_size') && unused),
    tie_word_embeddings: settings.flag('tie_word_embeddings') ?? text.flag('tie_word_embeddings'),
    norm_topk_prob: text.flag('norm_topk_prob') ?? true,
  };
  return { ...whole, settings: text.with(defaults) };
}

function readRecurrence({ format, settings }: ModelSource, layers: number): boolean[] {
  const key = format === 'gguf' ? 'attention.recurrent_layers' : 'layer_types';
  const [recurrent, attending] = format === 'gguf' ? [true, false] : ['linear_attention', 'full_attention'];
  const listed = settings.value(key);
  if (listed === undefined) {
    const interval = settings.integer('full_attention_interval') ?? 4;
    return Array.from({ length: layers }, (_, layer) => (layer + 1) % interval !== 0);
  }
  if (
    !Array.isArray(listed) ||
    listed.length < layers ||
    listed.some((kind) => ![recurrent, attending].includes(kind))
  ) {
    settings.refuse(key, `but needs ${recurrent} or ${attending} for each of ${layers} layers`);
  }
  return (listed as unknown[]).slice(0, layers).map((kind) => kind === recurrent);
}

function readSections({ format, settings }: ModelSource): RopeSpec['sections'] {
  const [owner, key]: [Settings | undefined, string] =
    format === 'gguf'
      ? [settings, 'rope.dimension_sections']
      : [settings.object('rope_scaling') ?? settings.object('rope_parameters'), 'mrope_section'];
  const [, height = -1, width = -1] = owner?.numbers(key) ?? defaultSections;
  if (![height, width].every((pairs) => Number.isInteger(pairs) && pairs >= 0))
    owner?.refuse(key, 'but needs three counts');
  return { height, width };
}

/** Those of the layers that attend, as the MTP head's does. */
function sharedTraits(source: ModelSource, { hasExperts, seesImages }: Kind): DecoderTraits {
  const isGguf = source.format === 'gguf';
  const sections = seesImages ? readSections(source) : undefined;
  const expertsOf = hasExperts ? routedExperts(source, false) : undefined;
  return {
    pairing: 'halves',
    rotatedShare: 0.25,
    hasHeadNorms: true,
    hasQueryGates: true,
    hasCentredGains: !isGguf,
    names: isGguf ? { ffnNorm: 'post_attention_norm' } : {},
    attention: (_, { rope }) => ({ rope: rope && { ...rope, sections } }),
    feedForward(layer) {
      const experts = expertsOf?.(layer);
      return experts && [experts, sharedExpert(source, layer, readSizes(source).width)];
    },
  };
}

function describe(whole: ModelSource, kind: Kind): ModelSpec {
  const source = textSource(whole, kind);
  const { format, settings, tensors } = source;
  const { layers, width } = readSizes(source);
  if (!['swish', 'silu'].includes(settings.text('output_gate_type') ?? 'swish')) {
    settings.refuse('output_gate_type', 'but only swish is supported');
  }
  if (!tensors.has('blk.0.attn_norm.weight') && tensors.has(`blk.${layers}.nextn.eh_proj.weight`)) {
    throw new CheckpointError('it is only an MTP head: put it beside its model, or give it with --draft-path');
  }
  const recurs = readRecurrence(source, layers);
  const sizes = readDeltaSizes(source);
  const start = tensors.has('model.language_model.norm.weight') ? 'model.language_model.' : undefined;
  const traits = sharedTraits(source, kind);
  const spec = describeDecoder(source, {
    ...traits,
    ...(start && { names: { embedding: `${start}embed_tokens`, finalNorm: `${start}norm`, layers: `${start}layers` } }),
    mixer: (layer) => (recurs[layer.index] ? deltaNetBlock(format, layer, width, sizes) : undefined),
  });
  tensors.ignore(/^(model\.)?(visual|mtp)\./);
  const headLayers = whole.settings.integer('nextn_predict_layers', 0) ?? 0;
  for (let layer = layers; layer < layers + headLayers; layer++) tensors.ignore(new RegExp(`^blk\\.${layer}\\.`));
  return spec;
}

function describeMtp(whole: ModelSource, target: ModelSpec, kind: Kind): MtpCheckpoint | undefined {
  const source = textSource(whole, kind);
  const { format, tensors } = source;
  const { layers, normEpsilon } = readSizes(source);
  const names = mtpNames[format];
  const starts = format === 'gguf' ? [`blk.${layers}.nextn.`] : ['mtp.', 'model.mtp.'];
  const start = starts.find((one) => tensors.has(`${one}${names.projection}.weight`));
  if (start === undefined) return undefined;

  const { columns: width, rows: tokens } = target.embedding;
  const projection = tensors.linear(start + names.projection, 2 * width, width);
  const traits = sharedTraits(source, kind);
  const norm = (name: string): Norm => tensors.norm(start + name, width, normEpsilon, traits.hasCentredGains);
  const [embedding, head] = [`${start}embed_tokens.weight`, `${start}shared_head_head.weight`].map((name) =>
    tensors.has(name) ? tensors.matrix(name, width, tokens) : undefined,
  );
  const borrowsVocabulary = !embedding && !head;
  return {
    network: {
      trainedContext: target.trainedContext,
      // Copies, since a folder's head is marked for quantisation, which must not reach the target.
      embedding: embedding ?? { ...target.embedding },
      layers:
        format === 'gguf'
          ? describeLayers(source, traits, [layers])
          : describeLayers(source, { ...traits, names: { layers: `${start}layers` } }, [0]),
      finalNorm: tensors.has(`${start}${names.final}.weight`) ? norm(names.final) : target.finalNorm,
      ...(!borrowsVocabulary && { head: head ?? { ...(target.head ?? target.embedding) } }),
    },
    borrowsVocabulary,
    embeddingNorm: norm(names.embedding),
    hiddenNorm: norm(names.hidden),
    projection,
  };
}

/** Qwen3.5's model card advises these for coding. Its general advice needs a presence penalty as well. */
const codingAdvice: SamplingDefaults = { temperature: 0.6, topP: 0.95, topK: 20 };

function family(architectures: string[], kind: Kind, samplingAdvice?: SamplingDefaults): Family {
  return {
    architectures,
    chatProfiles: [chatMl],
    samplingAdvice,
    describe: (source) => describe(source, kind),
    describeMtp: (source, target) => describeMtp(source, target, kind),
  };
}

export const qwen35 = family(
  ['qwen3_5', 'qwen3_5_text', 'qwen35'],
  { hasExperts: false, seesImages: true },
  codingAdvice,
);
export const qwen35Moe = family(
  ['qwen3_5_moe', 'qwen3_5_moe_text', 'qwen35moe'],
  {
    hasExperts: true,
    seesImages: true,
  },
  codingAdvice,
);
export const qwen3Next = family(['qwen3_next', 'qwen3next'], { hasExperts: true, seesImages: false });
