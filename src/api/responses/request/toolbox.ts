import { z } from 'zod';
import { valuesOf } from '../../../tools/arguments.js';
import { headersSchema, labelSchema, tokenSchema, urlSchema } from '../../../tools/config.js';
import { hostedTypeOf } from '../../../tools/hosted.js';
import type { McpHub } from '../../../tools/hub.js';
import { type McpDeclaration, type ServerTool, ServerTools } from '../../../tools/server-tools.js';
import type { Tool, ToolChoice } from '../../../turn/conversation.js';
import { invalidValue, limitExceeded, RequestError } from '../../../turn/errors.js';
import { type Json, type JsonObject, jsonObject, readValidJson } from '../../../turn/json.js';
import { declareFunction } from '../../../turn/tools.js';
import { type JsonBody, type Path, pathOf } from '../../body.js';
import { customParameters, customStrictness, describeTool } from '../../openai/custom-tools.js';
import type { Item } from '../items/schema.js';
import type { ChosenTool, GivenTool, ResponseFields } from './schema.js';

export interface ClientTool extends Tool {
  kind: 'function' | 'custom';
  /** `name` is what the model sees. The client knows the tool by these two. */
  bareName: string;
  namespace?: string;
}

export type OfferedTool = ClientTool | (Tool & { kind: 'server'; server: ServerTool });

const text = z.string().nullish();
const named = z.object({ name: z.string().min(1), description: text });
export const functionSchema = named.extend({
  parameters: z.record(z.string(), z.unknown()).nullish(),
  strict: z.boolean().nullish(),
});
export const customSchema = named.extend({ format: z.object({ syntax: text, definition: text }).nullish() });
export const namespaceSchema = named.extend({ tools: z.array(z.looseObject({ type: z.string() })) });

const filter = z.object({ tool_names: z.array(z.string()).nullish(), read_only: z.boolean().nullish() });
export const mcpSchema = z.object({
  server_label: labelSchema,
  server_url: urlSchema.nullish(),
  authorization: tokenSchema.nullish(),
  headers: headersSchema.nullish(),
  allowed_tools: z.union([z.array(z.string()), filter], 'Expected a list of names, or a filter').nullish(),
  require_approval: z
    .union(
      [z.enum(['always', 'never']), z.object({ always: filter.nullish(), never: filter.nullish() })],
      'Expected "always", "never" or filters',
    )
    .nullish(),
});

function mcpDeclarationOf(tool: z.infer<typeof mcpSchema>): McpDeclaration {
  const { allowed_tools: allowed } = tool;
  return {
    label: tool.server_label,
    url: tool.server_url ?? undefined,
    token: tool.authorization ?? undefined,
    headers: tool.headers ?? undefined,
    allowed: Array.isArray(allowed) ? { tool_names: allowed } : (allowed ?? {}),
    approval: tool.require_approval ?? 'never',
  };
}

/** Codex's own namespaces already end in their separator. */
const flatName = (namespace: string | null | undefined, name: string): string =>
  namespace ? `${namespace}${namespace.endsWith('_') ? '' : '__'}${name}` : name;

const keyOf = (name: string, namespace: string | null | undefined): string => JSON.stringify([namespace || '', name]);

function declaration(name: string, description: string, parameters: Json | undefined): JsonObject {
  return declareFunction(jsonObject({ name, description, parameters }));
}

export interface ToolboxOptions {
  most: number;
  /** Vibe sorts the keys of its schemas when it resumes a session, which would change the prompt's very start. */
  sortsSchemas: boolean;
}

function withSortedKeys(value: Json): Json {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!(value instanceof Map)) return value;
  return new Map([...value.keys()].sort().map((key) => [key, withSortedKeys(value.get(key) as Json)]));
}

/** The tools of one request, under the names that the model sees. */
export class Toolbox {
  readonly served: ServerTools;
  /** The types of the declarations that nobody can run. */
  readonly leftOut = new Set<string>();
  private readonly tools = new Map<string, OfferedTool>();
  private readonly clientTools = new Map<string, ClientTool>();

  constructor(
    given: GivenTool[],
    body: JsonBody,
    hub: McpHub,
    private readonly options: ToolboxOptions,
  ) {
    this.served = new ServerTools(hub);
    for (const [at, tool] of given.entries()) {
      if (tool.type === 'mcp')
        this.served.declareMcp(mcpDeclarationOf(body.parse(mcpSchema, 'tools', at)), `tools[${at}]`);
      else if (hostedTypeOf(tool.type))
        this.served.declareHosted(tool.type, valuesOf(body.exact('tools', at) as JsonObject));
    }
    this.declareAll(given, body, (declare) => declare());
  }

  /** The tools that items have brought. One that is declared already, or cannot be, must not fail every later turn. */
  addLoaded(given: GivenTool[], body: JsonBody): void {
    const declared = this.tools.size;
    this.declareAll(given, body, (declare) => {
      try {
        declare();
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
      }
    });
    for (const tool of this.all.slice(declared)) tool.strict &&= 'lenient';
  }

  get all(): OfferedTool[] {
    return [...this.tools.values()];
  }

  get(name: string): OfferedTool {
    return this.tools.get(name) as OfferedTool;
  }

  /** Asks the MCP servers for their tools. */
  async addServerTools(signal: AbortSignal): Promise<void> {
    await this.served.list(signal);
    for (const tool of this.served.tools) {
      const { label, listed, settings } = tool;
      const wanted = settings.alias ?? listed.name;
      const name = this.tools.has(wanted) ? this.freeName(`mcp_${label}_${wanted}`) : wanted;
      const parameters = readValidJson(JSON.stringify(listed.inputSchema));
      this.add({
        kind: 'server',
        name,
        server: tool,
        strict: false,
        declaration: declaration(name, listed.description ?? '', parameters),
      });
    }
  }

  /** A past call's tool need not be on offer any more. */
  nameOf(call: Item): string {
    if (call.type === 'function_call' || call.type === 'custom_tool_call') {
      return this.clientTools.get(keyOf(call.name, call.namespace))?.name ?? flatName(call.namespace, call.name);
    }
    const type = call.type.replace(/_call$/, '');
    const chosen = 'name' in call ? { type: 'mcp', server_label: call.server_label, name: call.name } : { type };
    return this.serverNames(chosen)[0] ?? chosen.name ?? type;
  }

  /** For the first pass. The server's tools must have been added. */
  choose(given: ResponseFields['tool_choice']): ToolChoice {
    let choice: ToolChoice;
    if (given == null || typeof given === 'string') choice = { mode: given ?? 'auto' };
    else if (given.type !== 'allowed_tools') choice = { mode: 'required', only: this.namesOf(given, true) };
    else if (given.tools)
      choice = { mode: given.mode ?? 'auto', only: given.tools.flatMap((each) => this.namesOf(each, false)) };
    else
      throw new RequestError(400, 'missing_required_parameter', 'tool_choice.tools is missing.', 'tool_choice.tools');

    if (choice.mode !== 'required' || (choice.only ?? this.all).length > 0) return choice;
    // A server that is down is no fault of the request's.
    if (this.served.hasFailed()) return { mode: 'none' };
    throw invalidValue('tool_choice', 'tool_choice requires a call, but there is no tool to call.');
  }

  private serverNames(chosen: ChosenTool): string[] {
    const matching = this.served.matching(chosen.type, chosen.server_label, chosen.name);
    return this.all.flatMap((each) => (each.kind === 'server' && matching.includes(each.server) ? [each.name] : []));
  }

  private clientNames({ type, name, namespace }: ChosenTool): string[] {
    const exact = this.clientTools.get(keyOf(name ?? '', namespace));
    if (exact?.kind === type) return [exact.name];
    const isMeant = (tool: ClientTool): boolean =>
      type === 'namespace' ? tool.namespace === name : !namespace && tool.kind === type && tool.bareName === name;
    return [...this.clientTools.values()].filter(isMeant).map((tool) => tool.name);
  }

  private namesOf(chosen: ChosenTool, isForced: boolean): string[] {
    const { type, name, server_label: label } = chosen;
    const names = [...this.clientNames(chosen), ...this.serverNames(chosen)];
    if (names.length > 0 || (type === 'mcp' && this.served.hasFailed(label ?? ''))) return names;
    if (!this.leftOut.has(type)) {
      throw invalidValue('tool_choice', `tool_choice names "${name ?? label ?? type}", which is not among the tools.`);
    }
    if (isForced) throw invalidValue('tool_choice', `tool_choice forces "${type}", which this server cannot run.`);
    return [];
  }

  private add(tool: OfferedTool): void {
    if (this.tools.size < this.options.most) return void this.tools.set(tool.name, tool);
    throw limitExceeded(
      'tools',
      `With its namespaces and MCP servers, the request has over the limit of ${this.options.most} tools (--max-tools).`,
    );
  }

  private freeName(wanted: string): string {
    let name = wanted;
    for (let count = 2; this.tools.has(name); count++) name = `${wanted}_${count}`;
    return name;
  }

  /** `given` is the `tools` of `body`. Each declaration runs inside `attempt`. */
  private declareAll(given: GivenTool[], body: JsonBody, attempt: (declare: () => void) => void): void {
    // Tools outside a namespace keep their names, so they choose first.
    for (const [at, tool] of given.entries()) {
      if (tool.type !== 'namespace' && !this.served.runs(tool.type))
        attempt(() => this.declare(tool, body, ['tools', at]));
    }
    for (const [at, tool] of given.entries()) {
      if (tool.type !== 'namespace') continue;
      attempt(() => {
        const group = body.parse(namespaceSchema, 'tools', at);
        for (const [place, member] of group.tools.entries()) {
          attempt(() => this.declare(member, body, ['tools', at, 'tools', place], group));
        }
      });
    }
  }

  private declare({ type }: GivenTool, body: JsonBody, path: Path, group?: z.infer<typeof named>): void {
    if (type !== 'function' && type !== 'custom') return void this.leftOut.add(type);
    const tool: z.infer<typeof functionSchema & typeof customSchema> = body.parse(
      type === 'function' ? functionSchema : customSchema,
      ...path,
    );
    if (this.clientTools.has(keyOf(tool.name, group?.name))) {
      throw invalidValue(`${pathOf(path)}.name`, `Two tools are named "${tool.name}".`);
    }
    const name = this.freeName(flatName(group?.name, tool.name));
    const schema = type === 'function' ? body.exact(...path, 'parameters') : customParameters(tool.format);
    const parameters = schema && this.options.sortsSchemas ? withSortedKeys(schema) : schema;
    const offered: ClientTool = {
      kind: type,
      name,
      bareName: tool.name,
      namespace: group?.name,
      ...(type === 'function' ? { strict: tool.strict ?? false } : customStrictness(name, tool.format)),
      declaration: declaration(name, describeTool([group?.description, tool.description], tool.format), parameters),
    };
    this.add(offered);
    this.clientTools.set(keyOf(tool.name, group?.name), offered);
  }
}
