import { CheckpointError, quote } from '../error.js';
import type { AssistantFamily, Family } from '../family.js';
import { gemma3 } from './gemma3.js';
import { gemma4 } from './gemma4.js';
import { gemma4Assistant } from './gemma4-assistant.js';
import { gptOss } from './gpt-oss.js';
import { granite } from './granite.js';
import { idefics3 } from './idefics3.js';
import { llama } from './llama.js';
import { mistral } from './mistral.js';
import { museGlimmer } from './muse-glimmer.js';
import { qwen2Moe, qwen3Moe } from './qwen-moe.js';
import { qwen2 } from './qwen2.js';
import { qwen3 } from './qwen3.js';
import { qwen3Next, qwen35, qwen35Moe } from './qwen3-5.js';
import { smolLm3 } from './smollm3.js';

const families: Family[] = [
  llama,
  mistral,
  smolLm3,
  granite,
  qwen2,
  qwen3,
  qwen2Moe,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  qwen3Next,
  gptOss,
  museGlimmer,
  gemma3,
  gemma4,
  idefics3,
];

const assistants: AssistantFamily[] = [gemma4Assistant];

export function findAssistant(architecture: string): AssistantFamily | undefined {
  return assistants.find(({ architectures }) => architectures.includes(architecture));
}

export function hasAssistant(family: Family): boolean {
  return assistants.some(({ targets }) => targets === family);
}

export function familyIfKnown(architecture: string): Family | undefined {
  return families.find(({ architectures }) => architectures.includes(architecture));
}

export function findFamily(architecture: string): Family {
  const family = familyIfKnown(architecture);
  if (family) return family;
  const known = families.map(({ architectures }) => architectures[0]).join(', ');
  throw new CheckpointError(`the architecture ${quote(architecture)} is not supported; these are: ${known}`);
}
