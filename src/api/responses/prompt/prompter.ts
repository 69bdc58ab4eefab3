import type { PassRequest } from '../../../tools/loop.js';
import type { Conversation, Message } from '../../../turn/conversation.js';
import { ContextExceeded, RequestError } from '../../../turn/errors.js';
import type { TurnRequest } from '../../../turn/request.js';
import { runTurn, type Turn } from '../../../turn/run-turn.js';
import { countPromptTokens, type TurnService } from '../../../turn/service.js';
import { tokenLimitOf } from '../../openai/request.js';
import { storable } from '../items/entries.js';
import type { Entry } from '../items/schema.js';
import type { ResponseRequest } from '../request/request.js';
import { messagesOf } from './history.js';
import { countToDrop, withoutOldest } from './truncation.js';

/** The core names the fields of Chat Completions. */
const PARAMS: Record<string, string> = { messages: 'input' };

function inOurWords(error: unknown): unknown {
  const param = error instanceof RequestError ? PARAMS[error.param ?? ''] : undefined;
  return param ? Object.assign(error as RequestError, { param }) : error;
}

/** Starts each pass of one response as a turn of the core. */
export class Prompter {
  /** Later passes drop at least what earlier ones did, which keeps their prompts' start the same. */
  private dropped = 0;

  constructor(
    private readonly service: TurnService,
    private readonly request: ResponseRequest,
    /** Of the passes so far. */
    private readonly output: Entry[],
    private readonly signal: AbortSignal,
  ) {}

  async start(pass: PassRequest): Promise<Turn> {
    const messages = this.messages();
    const attempt = (): Promise<Turn> =>
      runTurn(this.service, this.turnOf(withoutOldest(messages, this.dropped), pass), this.signal);
    try {
      return await attempt().catch(async (error) => {
        if (!(error instanceof ContextExceeded) || !(await this.truncate(messages, pass))) throw error;
        return attempt();
      });
    } catch (error) {
      throw inOurWords(error);
    }
  }

  /** Throws what `start` would about the prompt, and starts nothing. */
  async check(pass: PassRequest): Promise<void> {
    const messages = this.messages();
    const { maxContext } = this.service.facts;
    const tokens = await this.count(messages, pass);
    if (tokens < maxContext || (await this.truncate(messages, pass))) return;
    throw new ContextExceeded(
      `This model's maximum context length is ${maxContext} tokens, and the input has ${tokens}.`,
      'input',
      tokens,
    );
  }

  private count(messages: Message[], pass: PassRequest): Promise<number> {
    return countPromptTokens(this.service, this.conversationOf(messages, pass), undefined, this.signal).catch(
      (error) => {
        throw inOurWords(error);
      },
    );
  }

  private async truncate(messages: Message[], pass: PassRequest): Promise<boolean> {
    if (this.request.fields.truncation !== 'auto') return false;
    const fits = async (rest: Message[]): Promise<boolean> =>
      (await this.count(rest, pass)) < this.service.facts.maxContext;
    const count = await countToDrop(messages, this.dropped, fits);
    this.dropped = count ?? this.dropped;
    return count !== undefined;
  }

  private messages(): Message[] {
    const { history, input, fields, reading } = this.request;
    const paramOf = (index: number): string => history[index]?.item.id ?? `input[${index - history.length}]`;
    const system: Message[] = fields.instructions ? [{ role: 'system', content: fields.instructions }] : [];
    return [...system, ...messagesOf([...history, ...input, ...this.output.map(storable)], reading, paramOf)];
  }

  private conversationOf(messages: Message[], { tools, toolChoice }: PassRequest): Conversation {
    const { fields, thread, sessionId, response } = this.request;
    const createdAt = thread?.created_at ?? (sessionId === undefined ? response.created_at : undefined);
    return {
      messages,
      tools,
      toolChoice,
      parallelCalls: fields.parallel_tool_calls ?? true,
      responseFormat: this.request.format,
      reasoningEffort: fields.reasoning?.effort ?? undefined,
      returnReasoning: true,
      templateVariables: new Map(),
      date: createdAt && createdAt * 1000,
    };
  }

  private turnOf(messages: Message[], pass: PassRequest): TurnRequest {
    const { fields, response, kvName, sessionId } = this.request;
    // A transcript counts replies from the start, and a background response must not wait for a lock.
    const usesSession = this.dropped === 0 && !response.background;
    return {
      id: response.id,
      api: 'responses',
      input: { kind: 'chat', conversation: this.conversationOf(messages, pass) },
      n: 1,
      ...this.request.decoding,
      maxTokens: tokenLimitOf(pass.maxTokens),
      stop: [],
      topLogprobs: fields.include?.includes('message.output_text.logprobs') ? (fields.top_logprobs ?? 0) : undefined,
      sessionId: usesSession ? sessionId : undefined,
      pin: kvName,
      countsReasoning: true,
      reportsProgress: fields.return_progress ?? false,
    };
  }
}
