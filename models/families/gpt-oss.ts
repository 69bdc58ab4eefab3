import { type ExpertSizes, type ExpertWeights, expertsBlock, ggufExperts, readExpertSizes } from '../blocks/experts.js';
import { requireWindows, withPeriod } from '../blocks/windows.js';
import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import { readSizes } from '../sizes.js';
import type { Linear, Tensor } from '../spec.js';
import { blockSizes, stack, type TensorTable } from '../tensor-table.js';

/**
 * The projections that one tensor holds for all experts. Their outputs take turns, in the bias too.
 * As released, the tensor is MXFP4. In floats, each expert's matrix is transposed.
 */
function interleaved(
  tensors: TensorTable,
  name: string,
  experts: number,
  inputs: number,
  outputs: number,
  step: number,
): Linear[] {
  const storedOutputs = step * outputs;
  const isPacked = tensors.typeOf(name) === 'MXFP4';
  const stored = isPacked
    ? tensors.matrix(name, inputs, experts * storedOutputs)
    : tensors.matrix(name, storedOutputs, experts * inputs);
  const biases = tensors.vector(`${name}_bias`, storedOutputs, experts);
  const skipping = (tensor: Tensor, values: number): Tensor => ({
    ...tensor,
    offset: tensor.offset + values * blockSizes[tensor.type].bytes,
    step,
  });
  const packed = (turn: number): Tensor => ({
    ...stored,
    offset: stored.offset + (turn * inputs) / 2,
    scales: stored.scales && { ...stored.scales, offset: stored.scales.offset + (turn * inputs) / 32 },
    rows: experts * outputs,
    step,
  });
  const transposed = (turn: number): Tensor =>
    stack(
      Array.from({ length: experts }, (_, expert) => ({
        ...skipping(stored, expert * inputs * storedOutputs + turn),
        rows: outputs,
        columns: inputs,
        transposedWidth: storedOutputs,
      })),
    );
  return Array.from({ length: step }, (_, turn) => ({
    weight: isPacked ? packed(turn) : transposed(turn),
    bias: { ...skipping(biases, turn), columns: experts * outputs },
  }));
}

function folderExperts(
  { table: tensors, prefix }: LayerTensors,
  { experts, width, expertWidth }: ExpertSizes,
): ExpertWeights {
  const start = `${prefix}mlp.experts.`;
  const [gate, up] = interleaved(tensors, `${start}gate_up_proj`, experts, width, expertWidth, 2) as [Linear, Linear];
  const [down] = interleaved(tensors, `${start}down_proj`, experts, expertWidth, width, 1) as [Linear];
  return { router: tensors.linear(`${prefix}mlp.router`, width, experts, true), gate, up, down };
}

/** OpenAI's gpt-oss-20b and gpt-oss-120b. */
export const gptOss: Family = {
  architectures: ['gpt_oss', 'gpt-oss'],
  chatProfiles: [
    { marker: '<|return|>', stopTokens: ['<|return|>', '<|call|>', '<|endoftext|>'], neverStop: ['<|end|>'] },
  ],
  // The README of openai/gpt-oss advises these.
  samplingAdvice: { temperature: 1, topP: 1 },
  describe(source) {
    const { tensors } = source;
    const isGguf = source.format === 'gguf';
    // Most GGUFs lack the key, and the model was trained without the rounding. Its activation is not the named one.
    const truncateKey = 'rope.scaling.yarn_truncate';
    const settings = source.settings.with({
      [truncateKey]: source.settings.flag(truncateKey) ?? false,
      hidden_act: undefined,
    });
    const { width, layers, heads } = readSizes(source);
    const sizes = readExpertSizes(source, width, 'intermediate_size');
    const windows = requireWindows(source, layers, withPeriod(2));
    const clamp = {
      limit: settings.positive('swiglu_limit') ?? 7,
      sharpness: settings.positive('swiglu_alpha') ?? 1.702,
    };
    return describeDecoder(
      { ...source, settings },
      {
        pairing: 'halves',
        needsQkvBias: true,
        names: isGguf ? { ffnNorm: 'post_attention_norm' } : {},
        attention: ({ index, prefix }) => ({
          window: windows[index],
          sinks: tensors.vector(prefix + (isGguf ? 'attn_sinks.weight' : 'self_attn.sinks'), heads),
        }),
        feedForward(layer) {
          const weights = isGguf ? ggufExperts(layer, sizes, true) : folderExperts(layer, sizes);
          return [{ ...expertsBlock(sizes, weights), clamp }];
        },
      },
    );
  },
};
