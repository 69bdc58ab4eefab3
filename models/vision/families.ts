import { idefics3Vision } from './idefics3.js';
import { museGlimmerVision } from './muse-glimmer.js';
import { qwen35Vision } from './qwen3-5.js';
import type { VisionFamily } from './spec.js';

export const visionFamilies: VisionFamily[] = [museGlimmerVision, idefics3Vision, qwen35Vision];

export function findVisionFamily(architecture: string): VisionFamily | undefined {
  return visionFamilies.find(({ architectures }) => architectures.includes(architecture));
}
