import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import {
  type CallToolResult,
  CallToolResultSchema,
  ListToolsResultSchema,
  McpError,
  ProgressNotificationSchema,
  type Tool,
} from '@modelcontextprotocol/sdk/types.js';
import type { Values } from './arguments.js';
import type { ServerSettings } from './config.js';
import { asksForSse, endSession, type TransportOptions, transportOf } from './transport.js';

const IDENTITY = { name: 'rekindle', version: '1' };
const FAREWELL_MS = 1000;
/** The caller's signal is the deadline, so the SDK's own must not come first. */
const NEVER_MS = 2 ** 31 - 1;

/** One session with an MCP server. It uses `request` directly, because `listTools` would compile the server's schemas. */
export class Connection {
  /** Why it was given up, once it is. */
  loss: Error | undefined;
  private client = new Client(IDENTITY);
  private readonly progress = new Map<string | number, (meta: Values | undefined) => void>();
  private tokens = 0;
  private ping: Promise<unknown> | undefined;

  /** `guessesProtocol` tries SSE where streamable HTTP is refused. */
  async open(
    settings: ServerSettings,
    options: Omit<TransportOptions, 'onOverflow'>,
    guessesProtocol: boolean,
  ): Promise<void> {
    const { client } = this;
    client.setNotificationHandler(ProgressNotificationSchema, ({ params }) =>
      this.progress.get(params.progressToken)?.(params._meta),
    );
    try {
      if (this.loss) throw this.loss;
      await client.connect(transportOf(settings, { ...options, onOverflow: (error) => void this.close(error) }), {
        timeout: NEVER_MS,
      });
    } catch (error) {
      await client.close();
      if (!guessesProtocol || settings.protocol !== 'streamable' || !asksForSse(error)) throw error;
      this.client = new Client(IDENTITY);
      return this.open({ ...settings, protocol: 'sse' }, options, false);
    }
    // Over HTTP, nothing else would end a call whose server has died. Over stdio a stray line is an error too, and a
    // server that prints one for each request would be pinged for ever.
    if (settings.protocol !== 'stdio') client.onerror = () => void this.isAlive();
    client.onclose = () => {
      this.loss ??= new Error('the connection was closed');
    };
  }

  async listTools(most: number, signal: AbortSignal): Promise<Tool[]> {
    const tools: Tool[] = [];
    for (let cursor: string | undefined, isFirst = true; isFirst || cursor; isFirst = false) {
      // The SDK leaves its listener on a signal, so each page gets one of its own.
      const options = { signal: AbortSignal.any([signal]), timeout: NEVER_MS };
      const page = await this.client.request(
        { method: 'tools/list', params: { cursor } },
        ListToolsResultSchema,
        options,
      );
      if (tools.length + page.tools.length > most)
        throw new Error(`it lists over the limit of ${most} tools (--max-tools)`);
      tools.push(...page.tools);
      cursor = page.nextCursor;
    }
    return tools;
  }

  /** The SDK's own progress handler loses a notification that arrives together with the result. */
  async callTool(
    name: string,
    values: Values,
    signal: AbortSignal,
    onProgress?: (meta: Values | undefined) => void,
  ): Promise<CallToolResult> {
    const progressToken = ++this.tokens;
    if (onProgress) this.progress.set(progressToken, onProgress);
    const params = { name, arguments: values, _meta: onProgress && { progressToken } };
    try {
      return await this.client.request({ method: 'tools/call', params }, CallToolResultSchema, {
        signal,
        timeout: NEVER_MS,
      });
    } finally {
      this.progress.delete(progressToken);
    }
  }

  /** Requests that are still open fail. With no `loss`, the server is told first. */
  async close(loss?: Error): Promise<void> {
    if (this.loss) return;
    this.loss = loss ?? new Error('the connection was closed');
    if (!loss)
      await Promise.race([
        endSession(this.client.transport).catch(() => {}),
        sleep(FAREWELL_MS, undefined, { ref: false }),
      ]);
    await this.client.close().catch(() => {});
  }

  /** Gives the connection up unless the server still answers a ping, or is merely slow to. */
  async isAlive(): Promise<boolean> {
    if (this.loss) return false;
    this.ping ??= this.client
      .ping()
      .catch((error) => (error instanceof McpError ? undefined : this.close(new Error('the connection was lost'))))
      .finally(() => {
        this.ping = undefined;
      });
    await this.ping;
    return !this.loss;
  }
}
