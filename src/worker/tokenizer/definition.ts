import type { TokenizerParts } from '../../checkpoint/tokenizer-parts.js';

/** The fields of a `tokenizer.json` that the worker reads. All other fields pass through to the library. */
export interface TokenizerDefinition {
  added_tokens: AddedTokenDefinition[];
  pre_tokenizer?: unknown;
  decoder?: unknown;
  model: {
    type?: string;
    byte_fallback?: boolean;
  };
}

export interface AddedTokenDefinition {
  id: number;
  content: string;
  /** Marks a control token. */
  special: boolean;
  lstrip: boolean;
  rstrip: boolean;
  single_word: boolean;
  normalized: boolean;
}

export function definitionOf({ outline }: TokenizerParts): TokenizerDefinition {
  const definition = outline as TokenizerDefinition;
  const kind = definition.model.type ?? 'BPE';
  if (kind !== 'BPE') throw new Error(`its model is ${kind}, and only BPE is supported`);
  return { ...definition, added_tokens: definition.added_tokens ?? [] };
}
