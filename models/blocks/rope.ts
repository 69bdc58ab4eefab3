/** Every supported rope scaling only changes the table of frequencies, and YaRN adds one factor. */
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import { Settings } from '../settings.js';
import type { Sizes } from '../sizes.js';
import type { RopeSpec } from '../spec.js';

interface Scaling {
  factor: number;
  /** The share of a pair's frequency that stays unscaled, before it is clamped to [0, 1]. */
  kept(pair: number, frequency: number): number;
  magnitude: number;
}

interface Yarn {
  theta: number;
  rotated: number;
  factor: number;
  originalContext: number;
  betaFast?: number;
  betaSlow?: number;
  truncate?: boolean;
  magnitude?: number;
}

interface Extent {
  /** How many values of a head rotate. */
  rotated: number;
  context: number;
}

type Rotation = Omit<RopeSpec, 'pairing'>;

const defaultTheta = 10_000;
const staleKinds = 'which is not supported: only linear, llama3 and yarn scaling keep cached keys valid';

function linear(factor: number): Scaling {
  return { factor, kept: () => 0, magnitude: 1 };
}

function llama3(rope: Settings): Scaling {
  const required = (key: string): number => rope.positive(key) ?? rope.missing(key);
  const context = required('original_max_position_embeddings');
  const low = required('low_freq_factor');
  const high = required('high_freq_factor');
  const kept = (_: number, frequency: number): number => ((context * frequency) / (2 * Math.PI) - low) / (high - low);
  return { factor: required('factor'), kept, magnitude: 1 };
}

function yarnMagnitude(factor: number, weight: number = 1): number {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * Math.log(factor);
}

function yarn({ theta, rotated, factor, originalContext, betaFast, betaSlow, truncate, magnitude }: Yarn): Scaling {
  const pairThatTurns = (turns: number, round: (value: number) => number): number => {
    const pair = (rotated * Math.log(originalContext / (2 * Math.PI * turns))) / (2 * Math.log(theta));
    return truncate === false ? pair : round(pair);
  };
  const low = Math.max(0, pairThatTurns(betaFast ?? 32, Math.floor));
  const high = Math.min(rotated - 1, pairThatTurns(betaSlow ?? 1, Math.ceil));
  const span = high - low || 0.001;
  return { factor, kept: (pair) => 1 - (pair - low) / span, magnitude: magnitude ?? yarnMagnitude(factor) };
}

function rotation(theta: number, rotated: number, { factor, kept, magnitude }: Scaling): Rotation {
  const frequencies = Array.from({ length: rotated / 2 }, (_, pair) => {
    const frequency = theta ** ((-2 * pair) / rotated);
    const share = Math.min(1, Math.max(0, kept(pair, frequency)));
    return frequency * (share + (1 - share) / factor);
  });
  return { frequencies, scale: magnitude };
}

function configYarn(rope: Settings, theta: number, { rotated, context }: Extent): Scaling {
  const originalContext = rope.positive('original_max_position_embeddings') ?? context;
  const factor = rope.positive('factor') ?? context / originalContext;
  const [over, under] = ['mscale', 'mscale_all_dim'].map((key) => (rope.value(key) ? rope.positive(key) : undefined));
  const weighted = over && under && yarnMagnitude(factor, over) / yarnMagnitude(factor, under);
  return yarn({
    theta,
    rotated,
    factor,
    originalContext,
    betaFast: rope.positive('beta_fast'),
    betaSlow: rope.positive('beta_slow'),
    truncate: rope.flag('truncate'),
    magnitude: rope.positive('attention_factor') ?? weighted,
  });
}

function extentOf(rotated: number, { headSize, context }: Sizes, settings: Settings, key: string): Extent {
  if (rotated === 0 || rotated % 2 !== 0 || rotated > headSize) {
    settings.refuse(key, `which is not whole pairs within a head of ${headSize}`);
  }
  return { rotated, context };
}

function configRotation(config: Settings, sizes: Sizes, usualShare: number | undefined): Rotation {
  const rope = config.object('rope_scaling') ?? config.object('rope_parameters') ?? Settings.of('config.json', {});
  const key = 'partial_rotary_factor';
  const owner = rope.value(key) === undefined ? config : rope;
  const share = owner.positive(key) ?? usualShare ?? 1;
  if (usualShare === undefined && share !== 1) owner.refuse(key, 'but this family rotates whole heads');
  const extent = extentOf(Math.floor(sizes.headSize * share), sizes, owner, key);
  if (rope.value('full_attention')) rope.refuse('full_attention', 'but all layers must share one rotation');
  const theta = rope.positive('rope_theta') ?? config.positive('rope_theta') ?? defaultTheta;
  const kindKey = rope.text('rope_type') === undefined ? 'type' : 'rope_type';
  const scalings = new Map<string, () => Scaling>([
    ['default', () => linear(1)],
    ['linear', () => linear(rope.positive('factor') ?? rope.missing('factor'))],
    ['llama3', () => llama3(rope)],
    ['yarn', () => configYarn(rope, theta, extent)],
  ]);
  const scaling = scalings.get(rope.text(kindKey) ?? 'default') ?? rope.refuse(kindKey, staleKinds);
  return rotation(theta, extent.rotated, scaling());
}

/**
 * The converter writes two keys of a config to `yarn_attn_factor`. transformers obeys `attention_factor` as the
 * magnitude, and ignores `attn_factor`, which is a multiplier for other engines. Configs set the latter to the inverse
 * of YaRN's own magnitude, so such a value is ignored here too, as it is in llama.cpp.
 */
function statedMagnitude(scaling: Settings, factor: number): number | undefined {
  const stated = scaling.positive('yarn_attn_factor');
  return stated && Math.abs(stated * yarnMagnitude(factor) - 1) < 0.005 ? undefined : stated;
}

function ggufScaling(rope: Settings, theta: number, { rotated, context }: Extent): Scaling {
  const scaling = rope.under('scaling.');
  // A factor of 0 means none, and old files have `scale_linear` alone.
  const factor = (scaling.value('factor') ? scaling.positive('factor') : rope.positive('scale_linear')) ?? 1;
  const kind = scaling.text('type') ?? 'linear';
  if (kind === 'none') return linear(1);
  if (kind === 'linear') return linear(factor);
  if (kind !== 'yarn') scaling.refuse('type', staleKinds);
  // `yarn_log_multiplier` holds the config's `mscale_all_dim`. The converter drops `mscale`, which such models set to 1.
  const under = scaling.value('yarn_log_multiplier') ? scaling.positive('yarn_log_multiplier') : undefined;
  return yarn({
    theta,
    rotated,
    factor,
    originalContext: scaling.integer('original_context_length') ?? context,
    betaFast: scaling.positive('yarn_beta_fast'),
    betaSlow: scaling.positive('yarn_beta_slow'),
    truncate: scaling.flag('yarn_truncate'),
    magnitude: statedMagnitude(scaling, factor) ?? (under && yarnMagnitude(factor) / yarnMagnitude(factor, under)),
  });
}

function ggufRotation({ settings, tensors, readFloats }: ModelSource, sizes: Sizes): Rotation {
  const rope = settings.under('rope.');
  const extent = extentOf(rope.integer('dimension_count') ?? sizes.headSize, sizes, rope, 'dimension_count');
  const theta = rope.positive('freq_base') ?? defaultTheta;
  const { frequencies, scale } = rotation(theta, extent.rotated, ggufScaling(rope, theta, extent));
  // Llama 3's scaling has no keys in GGUF, only this tensor.
  const divisorsName = 'rope_freqs.weight';
  const divisors = tensors.has(divisorsName) ? readFloats(tensors.vector(divisorsName, frequencies.length)) : [];
  return {
    frequencies: frequencies.map((frequency, pair) => frequency / (divisors[pair] ?? 1)),
    scale: scale * (rope.positive('scaling.attn_factor') ?? 1),
  };
}

export interface RopeTraits extends Pick<RopeSpec, 'pairing'> {
  /** The default of `partial_rotary_factor`, in a family that has it. In the others transformers ignores that key. */
  rotatedShare?: number;
}

export function readRope(source: ModelSource, sizes: Sizes, { pairing, rotatedShare }: RopeTraits): RopeSpec {
  const { frequencies, scale } =
    source.format === 'gguf' ? ggufRotation(source, sizes) : configRotation(source.settings, sizes, rotatedShare);
  if (![...frequencies, scale].every((value) => Number.isFinite(Math.fround(value)) && value > 0)) {
    throw new CheckpointError('the rope settings give frequencies that are not positive numbers');
  }
  return { frequencies, scale, pairing };
}
