import { basename } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { isRecord, Settings } from '../../models/settings.js';
import { parseJsonObject, readText } from './files.js';
import { splitTokenizer, type TokenizerParts } from './tokenizer-parts.js';

/** A `tokenizer.json`, and what a loader must know of it. */
export interface TokenizerText {
  json: string;
  parts(): TokenizerParts;
  tokenCount: number;
  /** Finds a whole token by its spelling. */
  idOf(spelling: string): number | undefined;
  /** The token that its post-processor puts before a text. */
  leadingToken?: string;
}

function leadingToken(processor: unknown): string | undefined {
  if (!isRecord(processor)) return undefined;
  const steps: unknown[] = Array.isArray(processor.processors) ? processor.processors : [processor];
  const spellings = steps.map(
    (step) => (step as { single?: Array<{ SpecialToken?: { id?: unknown } }> } | null)?.single?.[0]?.SpecialToken?.id,
  );
  return spellings.find((spelling) => typeof spelling === 'string');
}

/** `omitted` spells added tokens that are left out. */
export function readTokenizerFile(path: string, omitted: string[] = []): TokenizerText {
  const name = basename(path);
  const text = readText(path);
  const values = parseJsonObject(text, name);
  const listed: unknown[] = Array.isArray(values.added_tokens) ? values.added_tokens : [];
  const addedTokens = listed.filter((token) => !(isRecord(token) && omitted.includes(token.content as string)));
  const isChanged = addedTokens.length < listed.length;
  if (isChanged) values.added_tokens = addedTokens;
  const model = Settings.of(name, values).object('model');
  const vocabulary = model?.value('vocab');
  if (!isRecord(vocabulary)) {
    throw new CheckpointError(`${name} is not a BPE tokenizer (its model is ${quote(model?.value('type'))})`);
  }
  const added = new Map(addedTokens.filter(isRecord).map(({ content, id }) => [content, id]));
  let tokenCount = 0;
  for (const id of [...Object.values(vocabulary), ...added.values()]) {
    if (!Number.isInteger(id) || Number(id) < 0) throw new CheckpointError(`${name} has the token id ${quote(id)}`);
    tokenCount = Math.max(tokenCount, Number(id) + 1);
  }
  const idOf = (spelling: string): number | undefined => {
    const id = added.get(spelling) ?? vocabulary[spelling];
    return typeof id === 'number' ? id : undefined;
  };
  return {
    json: isChanged ? JSON.stringify(values) : text,
    parts: () => splitTokenizer(values),
    tokenCount,
    idOf,
    leadingToken: leadingToken(values.post_processor),
  };
}
