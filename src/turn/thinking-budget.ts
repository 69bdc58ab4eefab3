/** Decides where a reply's reasoning is cut, and with what text it is closed. */
import type { Dialect } from '../dialects/contract.js';
import type { Conversation } from './conversation.js';

/** A model that opens its reasoning again this often is left to it, since each cut costs a round trip. */
const MOST_CUTS = 4;

export class ThinkingBudget {
  private cuts = 0;

  constructor(
    private readonly tokens: number,
    private readonly dialect: Dialect,
    private readonly conversation: Conversation,
  ) {}

  isSpent(reasoningTokens: number): boolean {
    return reasoningTokens >= this.tokens && this.cuts < MOST_CUTS;
  }

  /** A model that may call a tool first gets the chance to, and is steered to an answer only if it thinks on. */
  cut(): string {
    const { tools, toolChoice } = this.conversation;
    const mayCall = tools.length > 0 && toolChoice.mode !== 'none';
    const isFirst = this.cuts++ === 0;
    return this.dialect.reasoningEnd(!mayCall || (toolChoice.mode === 'auto' && !isFirst));
  }
}
