import { CheckpointError, quote } from './error.js';
import type { Family } from './family.js';
import { llama } from './llama.js';
import { qwen2 } from './qwen2.js';
import { qwen3 } from './qwen3.js';

const families: Family[] = [llama, qwen2, qwen3];

export function findFamily(architecture: string): Family {
  const family = families.find(({ architectures }) => architectures.includes(architecture));
  if (family) return family;
  const known = families.map(({ architectures }) => architectures[0]).join(', ');
  throw new CheckpointError(`the architecture ${quote(architecture)} is not supported; these are: ${known}`);
}
