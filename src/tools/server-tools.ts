/** The tools of one request that the server runs itself: plain MCP tools, and the hosted ones. */
import type { Tool as McpTool } from '@modelcontextprotocol/sdk/types.js';
import { invalidValue } from '../turn/errors.js';
import type { Values } from './arguments.js';
import type { ToolSettings } from './config.js';
import { HOSTED_ITEMS, type HostedItem, type HostedType, hostedTypeOf, standardSchemaOf } from './hosted.js';
import type { McpHub, ServerWish } from './hub.js';
import { McpFailure, type McpServer } from './server.js';

/** Agents declare hosted tools on every turn, so a stuck server must not hold each one up for long. */
const REFRESH_MS = 2000;

export interface ToolFilter {
  tool_names?: string[] | null;
  read_only?: boolean | null;
}

/** An MCP server, as a request names it. */
export interface McpDeclaration extends ServerWish {
  allowed: ToolFilter;
  approval: 'always' | 'never' | { always?: ToolFilter | null; never?: ToolFilter | null };
}

export interface ServerTool {
  server: McpServer;
  label: string;
  listed: McpTool;
  settings: ToolSettings;
  /** The kind of item that a call of it makes. */
  item: HostedItem | 'mcp_call';
  /** Set if the request declared it by its hosted type. */
  hosted?: { type: HostedType; declaration: Values };
  needsApproval: boolean;
}

export interface Listing {
  label: string;
  tools: McpTool[];
  error: string | null;
}

const settingsOf = ({ settings }: McpServer, name: string): ToolSettings => settings.tools?.[name] ?? {};

function matches(given: ToolFilter, tool: McpTool, server: McpServer): boolean {
  const { alias } = settingsOf(server, tool.name);
  const isNamed = given.tool_names?.some((name) => name === tool.name || name === alias) ?? true;
  return isNamed && (given.read_only == null || given.read_only === (tool.annotations?.readOnlyHint ?? false));
}

function needsApproval(rule: McpDeclaration['approval'], tool: McpTool, server: McpServer): boolean {
  if (typeof rule === 'string') return rule === 'always';
  if (rule.always) return matches(rule.always, tool, server);
  // A list of exceptions alone can only mean that the others do need it.
  return rule.never != null && !matches(rule.never, tool, server);
}

function toolOf(server: McpServer, label: string, listed: McpTool): ServerTool {
  const settings = settingsOf(server, listed.name);
  const { builtin_type: type, builtin_tool_name: bound } = server.settings;
  const format = settings.response_format ?? (type && bound === listed.name ? HOSTED_ITEMS[type] : 'passthrough');
  return {
    server,
    label,
    listed,
    settings,
    item: format === 'passthrough' ? 'mcp_call' : format,
    needsApproval: false,
  };
}

export class ServerTools {
  /** Both are filled by `list`. */
  readonly tools: ServerTool[] = [];
  readonly listings: Listing[] = [];
  private readonly hosted = new Map<HostedType, { server: McpServer; declaration: Values }>();
  private readonly labelled = new Map<string, { server: McpServer; isShared: boolean; declaration: McpDeclaration }>();

  constructor(private readonly hub: McpHub) {}

  /** Does nothing for a type that no server is bound to, or that is declared already. */
  declareHosted(name: string, declaration: Values): void {
    const type = hostedTypeOf(name);
    const server = type && this.hub.boundTo(type);
    if (type && server && !this.hosted.has(type)) this.hosted.set(type, { server, declaration });
  }

  /** Checks the declaration, which `param` names. The server is not reached yet. */
  declareMcp(declaration: McpDeclaration, param: string): void {
    const { label } = declaration;
    if (this.declares(label)) throw invalidValue(`${param}.server_label`, `Two MCP servers have the label "${label}".`);
    this.labelled.set(label.toLowerCase(), { ...this.hub.serverFor(declaration, param), declaration });
  }

  runs(type: string): boolean {
    const hosted = hostedTypeOf(type);
    return type === 'mcp' || (hosted !== undefined && this.hosted.has(hosted));
  }

  declares(label: string): boolean {
    return this.labelled.has(label.toLowerCase());
  }

  /** Whether the server with this label, or with any, could not be listed. */
  hasFailed(label?: string | null): boolean {
    return this.listings.some((each) => each.error !== null && (label == null || sameLabel(each.label, label)));
  }

  /** The tools that a `tool_choice`, or a past call, can mean. */
  matching(type: string, label?: string | null, name?: string | null): ServerTool[] {
    if (type !== 'mcp') return this.tools.filter((tool) => tool.hosted && tool.hosted.type === hostedTypeOf(type));
    const isNamed = (tool: ServerTool): boolean =>
      name == null || name === tool.listed.name || name === tool.settings.alias;
    return this.tools.filter((tool) => sameLabel(tool.label, label ?? '') && isNamed(tool));
  }

  /** A server that fails is left out of the turn. */
  async list(signal: AbortSignal): Promise<void> {
    const [hosted, labelled] = await Promise.all([
      Promise.all(
        [...this.hosted].map(([type, { server, declaration }]) => listHosted(server, { type, declaration }, signal)),
      ),
      Promise.all(
        [...this.labelled.values()].map(({ server, declaration }) => listLabelled(server, declaration, signal)),
      ),
    ]);
    this.tools.push(...hosted);
    for (const { listing, tools } of labelled) {
      this.listings.push(listing);
      for (const tool of tools) {
        const twin = hosted.find(
          (each) => each.server.settings === tool.server.settings && each.listed.name === tool.listed.name,
        );
        if (twin) twin.needsApproval = tool.needsApproval;
        else this.tools.push(tool);
      }
    }
  }

  async close(): Promise<void> {
    await Promise.all(
      [...this.labelled.values()].map(({ server, isShared }) => (isShared ? undefined : server.close())),
    );
  }
}

const sameLabel = (one: string, other: string): boolean => one.toLowerCase() === other.toLowerCase();

function failureOf(error: unknown): McpFailure {
  if (error instanceof McpFailure) return error;
  throw error;
}

async function listHosted(
  server: McpServer,
  hosted: Required<ServerTool>['hosted'],
  signal: AbortSignal,
): Promise<ServerTool> {
  await server.listTools(signal, REFRESH_MS).catch(failureOf);
  const name = server.settings.builtin_tool_name as string;
  const listed = server.knownTools?.find((tool) => tool.name === name) ?? {
    name,
    inputSchema: standardSchemaOf(hosted.type),
  };
  return { ...toolOf(server, server.settings.name, listed), hosted };
}

async function listLabelled(
  server: McpServer,
  declaration: McpDeclaration,
  signal: AbortSignal,
): Promise<{ listing: Listing; tools: ServerTool[] }> {
  const { label, allowed: filter, approval: rule } = declaration;
  const answer = await server.listTools(signal).catch(failureOf);
  if (answer instanceof McpFailure) return { listing: { label, tools: [], error: answer.message }, tools: [] };
  const allowed = answer.filter((tool) => matches(filter, tool, server));
  const tools = allowed.map((tool) => ({
    ...toolOf(server, label, tool),
    needsApproval: needsApproval(rule, tool, server),
  }));
  return { listing: { label, tools: allowed, error: null }, tools };
}
