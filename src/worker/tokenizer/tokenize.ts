import { Refusal_Kind, type TokenIds, type Tokenized, type TokenizeRequest } from '../../../proto/generated/worker.js';
import { Refused } from '../errors.js';
import { InvalidPrompt, type PromptEncoder, PromptTooLong } from './prompt-encoder.js';

/** The Tokenize call. */
export async function tokenize(
  encoder: PromptEncoder,
  { prompts, maxTokens }: TokenizeRequest,
  signal: AbortSignal,
): Promise<Tokenized> {
  const refused = (kind: Refusal_Kind, message: string): Tokenized => ({
    ids: [],
    refusal: new Refused(kind, message).refusal,
  });
  const all: TokenIds[] = [];
  let limit = maxTokens;
  try {
    for (const prompt of prompts) {
      const { ids } = await encoder.encode(prompt, { limit, signal });
      all.push({ ids: Array.from(ids) });
      limit -= ids.length;
    }
    return { ids: all };
  } catch (error) {
    if (error instanceof InvalidPrompt) return refused(Refusal_Kind.INVALID_PROMPT, error.message);
    if (!(error instanceof PromptTooLong)) throw error;
    return refused(Refusal_Kind.CONTEXT_EXCEEDED, `The text has more than the limit of ${maxTokens} tokens.`);
  }
}
