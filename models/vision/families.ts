import { gemma3Vision } from './gemma3.js';
import { gemma4UnifiedVision, gemma4Vision } from './gemma4.js';
import { idefics3Vision } from './idefics3.js';
import { museGlimmerVision } from './muse-glimmer.js';
import { qwen35Vision } from './qwen3-5.js';
import type { VisionFamily } from './spec.js';

export const visionFamilies: VisionFamily[] = [
  museGlimmerVision,
  idefics3Vision,
  qwen35Vision,
  gemma3Vision,
  gemma4Vision,
  gemma4UnifiedVision,
];

export function findVisionFamily(architecture: string): VisionFamily | undefined {
  return visionFamilies.find(({ architectures }) => architectures.includes(architecture));
}
