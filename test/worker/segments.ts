import type { Prompt, Segment } from '../../proto/generated/worker.js';

export const template = (value: string, messageIndex?: number): Segment => ({
  content: { $case: 'templateText', value },
  messageIndex,
});

export const literal = (value: string, messageIndex?: number): Segment => ({
  content: { $case: 'literalText', value },
  messageIndex,
});

export const tokenIds = (ids: number[], messageIndex?: number): Segment => ({
  content: { $case: 'ids', value: { ids } },
  messageIndex,
});

export const promptOf = (...segments: Segment[]): Prompt => ({ segments, addBos: false });
