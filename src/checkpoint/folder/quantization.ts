/** How a folder says that its weights are quantised. What cannot be read is refused here, before any download. */
import { isRecord, type Settings } from '../../../models/settings.js';

/** ModelOpt may describe its work here, and not in config.json. */
export const modelOptFile = 'hf_quant_config.json';

export interface Quantization {
  method: 'mxfp4' | 'fp8' | 'compressed-tensors' | 'awq' | 'gptq' | 'modelopt';
  /** Every zero point is the middle of the codes' range. */
  symmetric: boolean;
  /** No matrix is symmetric. */
  needsZeros?: boolean;
  /** The sizes, as rows and columns, of the blocks of weights that may share a scale. */
  blocks: [number, number][];
  /** Added to each stored zero point. */
  zeroShift?: number;
}

function oneOf(settings: Settings, key: string, allowed: (string | number)[]): void {
  const value = settings.value(key) ?? undefined;
  const known = typeof value === 'string' ? value.toLowerCase() : value;
  if (known !== undefined && !allowed.some((each) => each === known || String(each).toLowerCase() === known)) {
    settings.refuse(key, `which is not supported; these are: ${allowed.join(', ')}`);
  }
}

function membersOf(settings: Settings, key: string): Settings[] {
  const members = settings.value(key);
  return Object.keys(isRecord(members) ? members : {}).flatMap((name) => settings.object(key)?.object(name) ?? []);
}

function blocksIn(settings: Settings, blockKey: string): [number, number][] {
  const [rows, columns] = settings.numbers(blockKey) ?? [];
  if (rows && columns) return [[rows, columns]];
  const group = settings.integer('group_size', -1) ?? -1;
  return group > 0 ? [[1, group]] : [];
}

function compressedTensors(config: Settings): Quantization {
  const formats = ['pack-quantized', 'float-quantized', 'int-quantized', 'naive-quantized', 'nvfp4-pack-quantized'];
  const groups = membersOf(config, 'config_groups');
  for (const part of [config, ...groups]) oneOf(part, 'format', [...formats, 'mixed-precision', 'dense']);
  if (Object.keys(config.value('transform_config') ?? {}).length > 0) {
    config.refuse('transform_config', 'but matrices that expect rotated inputs are not supported');
  }
  if ((config.object('sparsity_config')?.text('format') ?? 'dense') !== 'dense') {
    config.refuse('sparsity_config', 'but sparse matrices are not supported');
  }
  const schemes = groups.flatMap((group) => group.object('weights') ?? []);
  for (const scheme of schemes) oneOf(scheme, 'num_bits', [4, 8]);
  return {
    method: 'compressed-tensors',
    symmetric: schemes.every((scheme) => scheme.flag('symmetric') ?? true),
    needsZeros: schemes.length > 0 && schemes.every((scheme) => scheme.flag('symmetric') === false),
    blocks: schemes.flatMap((scheme) => blocksIn(scheme, 'block_structure')),
  };
}

function awq(config: Settings): Quantization {
  for (const key of ['version', 'format']) oneOf(config, key, ['gemm']);
  oneOf(config, 'bits', [4]);
  return { method: 'awq', symmetric: false, blocks: blocksIn(config, 'weight_block_size') };
}

function gptq(config: Settings): Quantization {
  const formatKey = config.value('checkpoint_format') ? 'checkpoint_format' : 'format';
  oneOf(config, formatKey, ['gptq', 'gptq_v2']);
  // `dynamic` gives some matrices settings of their own.
  const rules = [config, ...membersOf(config, 'dynamic')];
  for (const rule of rules) oneOf(rule, 'bits', [4, 8]);
  return {
    method: 'gptq',
    symmetric: rules.every((rule) => rule.flag('sym') ?? true),
    blocks: rules.flatMap((rule) => blocksIn(rule, 'weight_block_size')),
    zeroShift: config.text(formatKey)?.toLowerCase() === 'gptq_v2' ? 0 : 1,
  };
}

function modelOpt(config: Settings): Quantization {
  const algorithms = ['NVFP4', 'W4A16_NVFP4', 'FP8', 'FP8_PER_CHANNEL_PER_TOKEN', 'FP8_PB_WO', 'MIXED_PRECISION'];
  for (const part of [config, ...membersOf(config, 'quantized_layers')]) oneOf(part, 'quant_algo', algorithms);
  return { method: 'modelopt', symmetric: true, blocks: [[128, 128]] };
}

/** Undefined for a folder of floats. */
export function readQuantization(config: Settings, modelOptConfig: Settings): Quantization | undefined {
  const own = config.object('quantization_config') ?? config.object('text_config')?.object('quantization_config');
  if (!own) {
    const described = modelOptConfig.object('quantization');
    return described && modelOpt(described);
  }
  const method = own.text('quant_method') ?? (own.value('quant_algo') ? 'modelopt' : undefined);
  if (method === 'mxfp4' || method === 'fp8')
    return { method, symmetric: true, blocks: blocksIn(own, 'weight_block_size') };
  if (method === 'compressed-tensors') return compressedTensors(own);
  if (method === 'awq') return awq(own);
  if (method === 'gptq') return gptq(own);
  if (method === 'modelopt') return modelOpt(own);
  const advice = 'fp8, compressed-tensors, awq, gptq, modelopt and mxfp4 load, and so do the original and a GGUF';
  if (method === undefined)
    config.refuse('quantization_config', `which names no method, as in MLX's folders; ${advice}`);
  return own.refuse('quant_method', `which is not supported; ${advice}`);
}
