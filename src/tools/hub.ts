import type { Logger } from 'pino';
import { invalidValue, messageOf } from '../turn/errors.js';
import type { Limits } from '../turn/limits.js';
import type { McpConfig } from './config.js';
import type { HostedType } from './hosted.js';
import { McpServer, type ServerOptions } from './server.js';

export interface ServerWish {
  label: string;
  url?: string;
  token?: string;
  headers?: Record<string, string>;
}

const inLowerCase = (headers: Record<string, string> = {}): Record<string, string> =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));

/** The MCP servers of the configuration, and the rule for those that requests name. */
export class McpHub {
  private readonly servers: McpServer[];
  private readonly options: ServerOptions;

  constructor(
    private readonly config: McpConfig,
    limits: Limits,
    log: Logger,
  ) {
    this.options = { callTimeoutMs: config.call_timeout * 1000, limits, log };
    this.servers = config.servers.map((settings) => new McpServer(settings, this.options));
  }

  /** Returns lines for the start-up summary, and throws if a required server cannot be used. */
  async start(): Promise<string[]> {
    const notes = this.servers.map(async (server) => {
      const { name, required, builtin_tool_name: bound } = server.settings;
      try {
        const tools = await server.listTools();
        if (bound === undefined || tools.some((tool) => tool.name === bound)) return [];
        throw new Error(`The MCP server "${name}" has no tool "${bound}"`);
      } catch (error) {
        if (required) throw new Error(`${messageOf(error)}, and it is required`);
        return [messageOf(error)];
      }
    });
    return (await Promise.all(notes)).flat();
  }

  /** What a request may name as a `server_label`, each with the hosted tool that is bound to it. */
  get offered(): { label: string; hosted_type: HostedType | null }[] {
    return this.config.servers.map(({ name, builtin_type: type }) => ({ label: name, hosted_type: type ?? null }));
  }

  boundTo(type: HostedType): McpServer | undefined {
    return this.servers.find((server) => server.settings.builtin_type === type);
  }

  /** A server that is not `isShared` belongs to the request, which closes it. `param` names the declaration. */
  serverFor({ label, url, token, headers }: ServerWish, param: string): { server: McpServer; isShared: boolean } {
    if (url !== undefined) {
      const { origin } = new URL(url);
      if (!this.config.allowed_server_urls.some((allowed) => new URL(allowed).origin === origin)) {
        throw invalidValue(
          `${param}.server_url`,
          `${origin} is not among the allowed_server_urls of the server's MCP file.`,
        );
      }
      const settings = { name: label, protocol: 'streamable', url, token, headers } as const;
      return { server: new McpServer(settings, { ...this.options, guessesProtocol: true }), isShared: false };
    }
    const server = this.servers.find(({ settings }) => settings.name.toLowerCase() === label.toLowerCase());
    if (!server)
      throw invalidValue(
        `${param}.server_label`,
        `No MCP server "${label}" is configured, and there is no server_url.`,
      );
    const { settings } = server;
    if (settings.protocol === 'stdio' || (!token && Object.keys(headers ?? {}).length === 0))
      return { server, isShared: true };
    // The operator's headers may restrict what the server gives, so a request can add to them but not replace them.
    const fixed = inLowerCase(settings.headers);
    const own = {
      ...settings,
      token: fixed.authorization === undefined ? token || settings.token : settings.token,
      headers: { ...inLowerCase(headers), ...fixed },
    };
    return { server: new McpServer(own, this.options), isShared: false };
  }

  async close(): Promise<void> {
    await Promise.all(this.servers.map((server) => server.close()));
  }
}
