/** The tool loop: a pass of the model, the calls that are the server's, and so on until none is left. */
import type { Tool, ToolChoice } from '../turn/conversation.js';
import { ContextExceeded, RequestError } from '../turn/errors.js';
import type { Turn } from '../turn/run-turn.js';
import type { ServerTool } from './server-tools.js';

/** In one loop, whatever the request allows. */
const MOST_SERVER_CALLS = 10;

export const TOO_MANY_CALLS = 'max_tool_calls_exceeded';

export interface LoopTool extends Tool {
  /** Absent for a tool that the client runs. */
  server?: ServerTool;
}

export interface LoopSettings {
  tools: LoopTool[];
  firstChoice: ToolChoice;
  laterChoice: ToolChoice;
  maxCalls: number | undefined;
  /** Of all passes together. */
  maxTokens: number | undefined;
}

export interface PassRequest {
  tools: Tool[];
  toolChoice: ToolChoice;
  maxTokens: number | undefined;
}

/** What a wire API does for the loop. */
export interface Passes {
  /** Its prompt holds the output of the earlier passes. */
  start(pass: PassRequest): Promise<Turn>;
  /** Writes the generation in the API's own form, and runs those of the server's calls that `calls` admits. */
  write(turn: Turn, pass: PassRequest, calls: PassCalls): Promise<{ isCut: boolean; completionTokens: number }>;
}

/** What became of the calls of one pass. */
export class PassCalls {
  /** The server's calls that count against the limit. */
  admitted = 0;
  ran = false;
  dropped = false;
  /** A call waits for the client to run or approve it. */
  waits = false;

  constructor(private readonly allowed: number) {}

  /** False for a call past the limit, which is dropped. */
  admit({ server }: LoopTool): boolean {
    if (server && this.admitted >= this.allowed) {
      this.dropped = true;
      return false;
    }
    if (server) this.admitted++;
    this[server?.needsApproval === false ? 'ran' : 'waits'] = true;
    return true;
  }
}

export class ToolLoop {
  private readonly limit: number;
  private calls = 0;
  private tokens = 0;

  constructor(
    private readonly settings: LoopSettings,
    private readonly passes: Passes,
    private readonly signal: AbortSignal,
  ) {
    this.limit = Math.min(settings.maxCalls ?? MOST_SERVER_CALLS, MOST_SERVER_CALLS);
  }

  get firstPass(): PassRequest {
    return this.passOf(this.settings.firstChoice);
  }

  /** `approvedCalls` have run before the first pass. It is `incomplete` if the tokens or the context ran out. */
  async run(approvedCalls: number): Promise<'completed' | 'incomplete'> {
    const { passes, limit } = this;
    this.calls = approvedCalls;
    for (let pass = this.firstPass; ; pass = this.passOf(this.settings.laterChoice)) {
      if (pass.maxTokens !== undefined && pass.maxTokens <= 0) return 'incomplete';
      const turn = await passes.start(pass).catch((error) => {
        if (error instanceof ContextExceeded && this.calls > 0) return undefined;
        throw error;
      });
      if (!turn) return 'incomplete';
      const wasLast = this.calls >= limit;
      const calls = new PassCalls(limit - this.calls);
      const { isCut, completionTokens } = await passes.write(turn, pass, calls);
      this.calls += calls.admitted;
      this.tokens += completionTokens;
      this.signal.throwIfAborted();
      if (isCut) return 'incomplete';
      if (wasLast && calls.dropped) {
        const message = `The model went on calling tools past the limit of ${limit} calls.`;
        throw new RequestError(400, TOO_MANY_CALLS, message, 'max_tool_calls');
      }
      if (calls.waits || !calls.ran) return 'completed';
    }
  }

  private passOf(toolChoice: ToolChoice): PassRequest {
    const { tools, maxTokens } = this.settings;
    // Past the limit the server's tools leave the prompt. The parser still knows them, so that a call is noticed.
    const hides = this.calls >= this.limit;
    return {
      tools: tools.map(({ server, name, strict, unenforced, declaration }) => ({
        name,
        strict,
        unenforced,
        declaration,
        hidden: hides && server !== undefined,
      })),
      toolChoice,
      maxTokens: maxTokens === undefined ? undefined : maxTokens - this.tokens,
    };
  }
}
