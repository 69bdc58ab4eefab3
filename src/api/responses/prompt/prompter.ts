import type { PassRequest } from '../../../tools/loop.js';
import type { Conversation, Message } from '../../../turn/conversation.js';
import { ContextExceeded, RequestError } from '../../../turn/errors.js';
import type { TurnRequest } from '../../../turn/request.js';
import { runTurn, type Turn } from '../../../turn/run-turn.js';
import { countPromptTokens } from '../../../turn/service.js';
import { stopsOf, tokenLimitOf } from '../../openai/request.js';
import { storable } from '../items/entries.js';
import type { Entry } from '../items/schema.js';
import type { ResponseRequest } from '../request/request.js';
import { SUMMARY_REQUEST, sinceCompaction } from './compaction.js';
import { type Fitted, fitPrompt } from './fitting.js';
import { messagesOf } from './history.js';

/** The core names the fields of Chat Completions. */
const PARAMS: Record<string, string> = { messages: 'input' };

function inOurWords(error: unknown): never {
  const param = error instanceof RequestError ? PARAMS[error.param ?? ''] : undefined;
  throw param ? Object.assign(error as RequestError, { param }) : error;
}

/** The generated ids hold the reasoning too. */
function withoutPastReasoning(messages: Message[]): Message[] {
  const turnStart = messages.findLastIndex(({ role }) => role === 'user');
  return messages.map((message, at) =>
    message.role === 'assistant' && at < turnStart ? { ...message, reasoning: '', splice: undefined } : message,
  );
}

/** Starts each pass of one response as a turn of the core. */
export class Prompter {
  /** Of the history and the input. */
  private readonly earlier: Entry[];
  private readonly params: Map<Entry['item'], string>;

  constructor(
    private readonly request: ResponseRequest,
    /** Of the passes so far. */
    private readonly output: Entry[],
    private readonly signal: AbortSignal,
  ) {
    const { history, input, reading, service } = request;
    this.earlier = sinceCompaction([...history, ...input], reading.secret, service.facts.maxContext);
    this.params = new Map(input.map(({ item }, at) => [item, `input[${at}]`]));
  }

  async start(pass: PassRequest): Promise<Turn> {
    return runTurn(this.request.service, this.turnOf(await this.fitted(pass), pass), this.signal).catch(inOurWords);
  }

  /** The length of the prompt that `start` would send. Counting stops at some number above `limit`. */
  async tokensOf(pass: PassRequest, limit?: number): Promise<number> {
    return this.count(await this.fitted(pass), pass, limit);
  }

  /** Throws what `start` would about the prompt, and starts nothing. */
  async check(pass: PassRequest): Promise<void> {
    const { maxContext } = this.request.service.facts;
    const tokens = await this.tokensOf(pass, maxContext);
    if (tokens < maxContext) return;
    const message = `This model's maximum context length is ${maxContext} tokens, and the input has at least ${tokens}.`;
    throw new ContextExceeded(message, 'input', tokens);
  }

  private fitted(pass: PassRequest): Promise<Fitted> {
    const { service, fields, purpose } = this.request;
    const { maxContext } = service.facts;
    const compacts = purpose === 'compaction';
    const wanted = (compacts ? pass.maxTokens : fields.max_output_tokens) ?? maxContext / 4;
    return fitPrompt(this.earlier, this.output, {
      maxContext,
      room: Math.min(wanted, maxContext / 2),
      drops: compacts ? 'fewest' : fields.truncation === 'auto' ? 'steps' : 'none',
      messagesOf: (earlier, output) => this.messagesOf([...earlier, ...output.map(storable)]),
      count: (prompt) => this.count(prompt, pass, maxContext),
    });
  }

  private count(prompt: Fitted, pass: PassRequest, limit: number | undefined): Promise<number> {
    const conversation = this.conversationOf(prompt.messages, pass);
    const counted = countPromptTokens(this.request.service, conversation, this.sessionOf(prompt), this.signal, limit);
    return counted.catch(inOurWords);
  }

  private messagesOf(entries: Entry[]): Message[] {
    const { fields, reading, purpose } = this.request;
    const messages = messagesOf(entries, reading, (item) => this.params.get(item) ?? item.id);
    if (fields.instructions) messages.unshift({ role: 'system', content: fields.instructions });
    if (purpose === 'compaction') messages.push({ role: 'user', content: SUMMARY_REQUEST });
    return fields.reasoning?.context === 'current_turn' ? withoutPastReasoning(messages) : messages;
  }

  /**
   * A transcript counts replies from the start, and puts their reasoning back. A background response must not wait
   * for a lock.
   */
  private sessionOf({ isWhole }: Fitted): string | undefined {
    const { fields, response, sessionId } = this.request;
    return isWhole && fields.reasoning?.context !== 'current_turn' && !response.background ? sessionId : undefined;
  }

  private conversationOf(messages: Message[], { tools, toolChoice }: PassRequest): Conversation {
    const { fields, thread, sessionId, response } = this.request;
    const createdAt = thread?.created_at ?? (sessionId === undefined ? response.created_at : undefined);
    return {
      messages,
      tools,
      toolChoice,
      parallelCalls: fields.parallel_tool_calls ?? true,
      responseFormat: this.request.purpose === 'compaction' ? undefined : this.request.format,
      reasoningEffort:
        fields.reasoning?.effort ?? fields.reasoning_effort ?? (fields.enable_thinking === false ? 'none' : undefined),
      returnReasoning: fields.chat_template_kwargs?.return_reasoning ?? true,
      templateVariables: this.request.templateVariables,
      date: createdAt && createdAt * 1000,
    };
  }

  private turnOf(prompt: Fitted, pass: PassRequest): TurnRequest {
    const { fields, response, kvName } = this.request;
    return {
      id: response.id,
      api: 'responses',
      input: { kind: 'chat', conversation: this.conversationOf(prompt.messages, pass) },
      n: 1,
      ...this.request.decoding,
      // A summary needs the other half.
      ...(this.request.purpose === 'compaction' && { thinkingBudget: Math.ceil((pass.maxTokens ?? 0) / 2) }),
      maxTokens: tokenLimitOf(pass.maxTokens),
      stop: this.request.purpose === 'compaction' ? [] : stopsOf(fields.stop),
      topLogprobs: fields.include?.includes('message.output_text.logprobs') ? (fields.top_logprobs ?? 0) : undefined,
      sessionId: this.sessionOf(prompt),
      pin: kvName,
      // Most first responses are never continued, and a burst of them would unpin every session.
      isUnpinned: kvName === response.id,
      countsReasoning: true,
      reportsProgress: fields.return_progress ?? false,
    };
  }
}
