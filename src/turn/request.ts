import type { ResponseFormat } from '../dialects/contract.js';
import type { Conversation } from './conversation.js';
import type { LineLimits } from './line-limits.js';
import type { RawPrompt } from './plan.js';
import type { SamplingChoices } from './sampling.js';

export const APIS = ['chat', 'completions', 'responses', 'messages', 'ollama', 'infill'] as const;

export interface TurnRequest {
  /** Names the turn in the log. */
  id: string;
  api: (typeof APIS)[number];
  input:
    | { kind: 'chat'; conversation: Conversation }
    | { kind: 'raw'; prompts: RawPrompt[]; echo: boolean; responseFormat?: ResponseFormat };
  /** Replies to each prompt. Choices are numbered prompt by prompt. */
  n: number;
  sampling: SamplingChoices;
  maxTokens?: number;
  ignoreEos: boolean;
  noDrafts?: boolean;
  /** The whole prompt is computed, whatever is cached. */
  noCache?: boolean;
  /** Reasoning is closed after this many generated tokens, and the answer follows. */
  thinkingBudget?: number;
  /** Asks for `progress` events. */
  reportsProgress?: boolean;
  stop: string[];
  lines?: LineLimits;
  /** Present: tokens are scored, each with this many alternatives. */
  topLogprobs?: number;
  /** Only the first choice belongs to the session. */
  sessionId?: string;
  /** Without a session: pins the KV under this name, with no lock and no transcript. */
  pin?: string;
  /** The KV gets the name of `pin`, by which it can be deleted, but is not pinned. */
  isUnpinned?: boolean;
  /** Fills in `reasoningTokens`, which costs a parser step for each token. */
  countsReasoning?: boolean;
}
