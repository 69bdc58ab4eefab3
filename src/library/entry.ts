import type { ServeSettings } from '../settings/types.js';

/** Where an entry was found. On a clash of names the earlier wins. */
export type Source =
  'command' | 'settings' | 'rekindle' | 'huggingface' | 'llama.cpp' | 'lmstudio' | 'ollama' | 'folder';

/** Those options of an Ollama manifest that have a meaning here. It may have more. */
export type OllamaParams = Record<string, unknown> & {
  [Name in
    | 'temperature'
    | 'top_k'
    | 'top_p'
    | 'min_p'
    | 'repeat_penalty'
    | 'presence_penalty'
    | 'frequency_penalty'
    | 'seed'
    | 'num_predict']?: number;
} & { stop?: string[] };

/** A model that requests can name. Finding one reads no header. */
export interface ModelEntry {
  name: string;
  /** Further names that the operator gave it, and its other Ollama tags. Listings show them. */
  aliases: string[];
  /** The names that it also answers to: without its quant, or as another store has the same file. */
  synonyms: string[];
  source: Source;
  /** A GGUF file, which is the first part of a split one, or a folder. Links are not followed. */
  path: string;
  /** In place of the server's flags. */
  settings: Partial<ServeSettings>;
  isPinned: boolean;
  /** The SHA-256 of its Ollama manifest. */
  digest?: string;
  /** The vision projector of its Ollama manifest. Unlike `mmprojPath`, it is left out if it cannot be used. */
  projector?: string;
  /** The default options of its Ollama manifest. They hold on every API. */
  params?: OllamaParams;
  /** The manifest's system message, for a conversation that has none. It holds on every API. */
  system?: string;
  /** Why it cannot be served, where the store alone shows that. */
  problem?: string;
}

export function newEntry(source: Source, name: string, path: string, rest: Partial<ModelEntry> = {}): ModelEntry {
  return { name, aliases: [], synonyms: [], source, path, settings: {}, isPinned: false, ...rest };
}

export const namesOf = ({ name, aliases, synonyms }: ModelEntry): string[] => [name, ...aliases, ...synonyms];
