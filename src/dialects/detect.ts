/** Tells a model's dialect from the tags that its template writes. */
import type { DialectSource, ToolParserName } from './contract.js';
import { gemmaFraming } from './framings/gemma.js';
import { harmonyFraming } from './framings/harmony.js';
import { mistralFraming } from './framings/mistral.js';
import { museFraming } from './framings/muse.js';
import { plainFraming, spacedFraming, thinkFraming, unaskedThinkFraming } from './framings/think.js';
import type { Framing } from './parts.js';

/** The first row whose tags are all in the template wins. */
const signatures: Array<[ToolParserName, string[]]> = [
  ['atem', ['<atem:invoke']],
  ['harmony', ['<|channel|>', '<|message|>']],
  ['gemma', ['<|tool_call>', '<tool_call|>']],
  ['qwen', ['<tool_call>', '<function=', '<parameter=']],
  ['hermes', ['<tool_call>', '"arguments']],
  ['llama', ['<|start_header_id|>', '"parameters": ']],
  ['mistral', ['[TOOL_CALLS]']],
];

export function detectToolParser({ template }: DialectSource): ToolParserName {
  // These models share Hermes's outer tag, and write something else inside it.
  if (template.includes('<arg_key>')) return 'none';
  return signatures.find(([, tags]) => tags.every((tag) => template.includes(tag)))?.[0] ?? 'none';
}

export function detectFraming(
  { template, addedTokens, spacesReplies }: DialectSource,
  toolParser: ToolParserName,
): Framing {
  const has = (tag: string): boolean => template.includes(tag) || addedTokens.some(({ text }) => text === tag);
  // These syntaxes come with their framing. Muse Glimmer and gpt-oss share spellings, so the template goes first.
  if (toolParser === 'atem') return museFraming;
  if (toolParser === 'harmony') return harmonyFraming;
  if (toolParser === 'gemma') return gemmaFraming;
  if (template.includes('to=self') && has('<|eom|>')) return museFraming;
  if (template.includes('<|channel|>')) return harmonyFraming;
  if (template.includes('<|channel>')) return gemmaFraming;
  if (template.includes('[THINK]')) return mistralFraming(template);
  if (has('</think>') || has('<think>')) return /think|reasoning/i.test(template) ? thinkFraming : unaskedThinkFraming;
  if (has('[THINK]')) return mistralFraming(template);
  return spacesReplies ? spacedFraming : plainFraming;
}
