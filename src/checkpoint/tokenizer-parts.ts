/** A `tokenizer.json` taken apart. Parsing and writing its vocabulary and merges is most of a tokenizer's load time. */
export interface TokenizerParts {
  /** Everything but the vocabulary and the merges. */
  outline: { model: object };
  /** By id. An id without a token is a hole. */
  spellings: string[];
  /** The members of the vocabulary's object, without its braces. */
  vocabularyMembers: string;
  mergesJson: string;
}

export const jsonMembers = (value: object): string => JSON.stringify(value).slice(1, -1);

/** `values` is a parsed `tokenizer.json`. */
export function splitTokenizer(values: object): TokenizerParts {
  const { vocab, merges, ...model } = (values as { model: { vocab: Record<string, number>; merges?: unknown } }).model;
  const spellings: string[] = [];
  for (const spelling in vocab) spellings[vocab[spelling] as number] = spelling;
  const mergesJson = JSON.stringify(merges ?? null);
  return { outline: { ...values, model }, spellings, vocabularyMembers: jsonMembers(vocab), mergesJson };
}

/** Of two members with one name, a reader keeps the later, so `moreTokens` win over the vocabulary's own. */
export function joinTokenizer(parts: TokenizerParts, moreTokens: Record<string, number> = {}): string {
  const { model, ...rest } = parts.outline;
  const before = (members: string): string => (members === '' ? '' : `${members},`);
  const more = jsonMembers(moreTokens);
  const vocabulary = more === '' ? parts.vocabularyMembers : before(parts.vocabularyMembers) + more;
  const inner = `${before(jsonMembers(model))}"vocab":{${vocabulary}},"merges":${parts.mergesJson}`;
  return `{${before(jsonMembers(rest))}"model":{${inner}}}`;
}
