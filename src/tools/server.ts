import type { CallToolResult, Tool } from '@modelcontextprotocol/sdk/types.js';
import type { Logger } from 'pino';
import { startTimer } from '../time-limit.js';
import { messageOf } from '../turn/errors.js';
import { tryReadJson } from '../turn/json.js';
import type { Limits } from '../turn/limits.js';
import type { Values } from './arguments.js';
import { withoutBinary } from './binary.js';
import type { ServerSettings } from './config.js';
import type { Connection } from './connection.js';
import { withoutCredentials, withoutSecrets } from './secrets.js';

export interface ServerOptions {
  callTimeoutMs: number;
  limits: Limits;
  log: Logger;
  /** For a URL from a request, which does not say what it speaks. */
  guessesProtocol?: boolean;
}

export interface CallOptions {
  signal: AbortSignal;
  onPartialImage?(base64: string): void;
}

/** For a handshake or a listing. A stdio server that `npx` has to fetch first needs most of it. */
const LIST_MS = 30_000;
const LONGEST_ERROR = 1000;

/** Its message names the cause, and is fit for a client, a prompt and the log. */
export class McpFailure extends Error {}

/** `work` gets a signal that fires with the caller's or at the deadline, and never after `work` has ended. */
async function within<T>(
  ms: number,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const abort = new AbortController();
  const stopped = new Promise<never>((_, reject) =>
    abort.signal.addEventListener('abort', () => reject(abort.signal.reason)),
  );
  const stop = (): void => abort.abort(outer?.reason);
  const stopTimer = startTimer(ms, () => abort.abort(new Error(`it did not answer within ${ms / 1000} s`)));
  outer?.addEventListener('abort', stop);
  try {
    return await Promise.race([stopped, work(abort.signal)]);
  } finally {
    stopTimer();
    outer?.removeEventListener('abort', stop);
  }
}

/** Later steps walk and serialise what the server sent, and they recurse. */
function refuseDeepNesting(value: unknown): void {
  if (tryReadJson(JSON.stringify(value ?? null)) === undefined) throw new Error('its answer is nested too deeply');
}

/** One MCP server. It connects when it is needed, and again after a loss. It never repeats a call. */
export class McpServer {
  /** From the last listing that succeeded. */
  knownTools: Tool[] | undefined;
  private current: { connection: Connection; opened: Promise<void> } | undefined;
  private isClosed = false;

  constructor(
    readonly settings: ServerSettings,
    private readonly options: ServerOptions,
  ) {}

  async listTools(signal?: AbortSignal, limitMs = LIST_MS): Promise<Tool[]> {
    const list = (connection: Connection, deadline: AbortSignal): Promise<Tool[]> =>
      connection.listTools(this.options.limits.tools, deadline);
    const tools = await this.attempt(
      Math.min(limitMs, LIST_MS, this.options.callTimeoutMs),
      signal,
      async (deadline) => {
        const old = this.current?.connection;
        const connection = await this.connect();
        const listed = await list(connection, deadline).catch(async (error) => {
          // A server that was restarted has forgotten the session.
          if (connection !== old || deadline.aborted || (await connection.isAlive())) throw error;
          return list(await this.connect(), deadline);
        });
        refuseDeepNesting(listed);
        return withoutCredentials(listed, this.settings);
      },
    );
    this.knownTools = tools;
    return tools;
  }

  callTool(name: string, values: Values, { signal, onPartialImage }: CallOptions): Promise<CallToolResult> {
    const onProgress = (meta: Values | undefined): void => {
      if (typeof meta?.partial_image_b64 === 'string') onPartialImage?.(meta.partial_image_b64);
    };
    return this.attempt(this.options.callTimeoutMs, signal, async (deadline) => {
      const connection = await this.connect();
      const result = await connection.callTool(name, values, deadline, onPartialImage && onProgress).catch((error) => {
        throw connection.loss ?? error;
      });
      refuseDeepNesting(result);
      return withoutCredentials(result, this.settings);
    });
  }

  /** A server's error text may quote the credentials that it was sent. */
  redact(text: string): string {
    return withoutSecrets(text, this.settings);
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.current?.connection.close();
  }

  private lineOf(said: string): string {
    return withoutBinary(this.redact(said)).replace(/\s+/g, ' ').slice(0, LONGEST_ERROR);
  }

  private async attempt<T>(
    ms: number,
    signal: AbortSignal | undefined,
    work: (deadline: AbortSignal) => Promise<T>,
  ): Promise<T> {
    try {
      return await within(ms, signal, work);
    } catch (error) {
      signal?.throwIfAborted();
      const { cause, name } = error as Error;
      const said = name.endsWith('ZodError')
        ? 'its answer is not valid MCP'
        : [error, cause].filter(Boolean).map(messageOf).join(': ');
      const text = this.lineOf(said);
      this.options.log.warn({ server: this.settings.name, cause: text }, 'mcp_failed');
      throw new McpFailure(`The MCP server "${this.settings.name}" failed: ${text}`);
    }
  }

  private async connect(): Promise<Connection> {
    // The SDK takes a while to load, and most servers never need it.
    const { Connection } = await import('./connection.js');
    if (this.isClosed) throw new Error('the connection was closed');
    if (!this.current || this.current.connection.loss) {
      const { limits, log, guessesProtocol = false } = this.options;
      const onOutput = (line: string): void =>
        log.info({ server: this.settings.name, line: this.lineOf(line) }, 'mcp_output');
      const connection = new Connection();
      const opening = (): Promise<void> =>
        connection.open(this.settings, { messageBytes: limits.bodyBytes, onOutput }, guessesProtocol);
      const opened = within(LIST_MS, undefined, opening).catch((error) => {
        void connection.close(error);
        throw error;
      });
      this.current = { connection, opened };
    }
    const { connection, opened } = this.current;
    await opened;
    return connection;
  }
}
