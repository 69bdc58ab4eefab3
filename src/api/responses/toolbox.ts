import { z } from 'zod';
import type { Tool, ToolChoice } from '../../turn/conversation.js';
import { invalidValue, RequestError } from '../../turn/errors.js';
import { type Json, type JsonObject, jsonObject } from '../../turn/json.js';
import { declareFunction } from '../../turn/tools.js';
import { type JsonBody, type Path, pathOf } from '../body.js';
import type { Item } from './items.js';
import type { ChosenTool, GivenTool, ResponseFields } from './schema.js';

export interface ClientTool extends Tool {
  kind: 'function' | 'custom';
  /** `name` is what the model sees. The client knows the tool by these two. */
  bareName: string;
  namespace?: string;
}

const text = z.string().nullish();
const named = z.object({ name: z.string().min(1), description: text });
const functionSchema = named.extend({
  parameters: z.record(z.string(), z.unknown()).nullish(),
  strict: z.boolean().nullish(),
});
const customSchema = named.extend({ format: z.object({ syntax: text, definition: text }).nullish() });
const namespaceSchema = named.extend({ tools: z.array(z.looseObject({ type: z.string() })) });

const FREE_TEXT = jsonObject({
  type: 'object',
  properties: jsonObject({ input: jsonObject({ type: 'string', description: 'The whole input, as free text.' }) }),
  required: ['input'],
});

const paragraphs = (...texts: (string | null | undefined)[]): string => texts.filter(Boolean).join('\n\n');

/** Codex's own namespaces already end in their separator. */
const flatName = (namespace: string | null | undefined, name: string): string =>
  namespace ? `${namespace}${namespace.endsWith('_') ? '' : '__'}${name}` : name;

export function declaration(name: string, description: string, parameters: Json | undefined): JsonObject {
  return declareFunction(jsonObject({ name, description, parameters }));
}

/** The tools of one request, under the names that the model sees. */
export class Toolbox {
  private readonly tools = new Map<string, ClientTool>();
  /** The types of the declarations that nobody can run. */
  readonly leftOut: string[] = [];

  constructor(
    given: GivenTool[],
    private readonly body: JsonBody,
  ) {
    // Tools outside a namespace keep their names, so they choose first.
    for (const [at, tool] of given.entries()) if (tool.type !== 'namespace') this.declare(tool, ['tools', at]);
    for (const [at, tool] of given.entries()) {
      if (tool.type !== 'namespace') continue;
      const group = body.parse(namespaceSchema, 'tools', at);
      for (const [place, member] of group.tools.entries()) this.declare(member, ['tools', at, 'tools', place], group);
    }
  }

  get all(): ClientTool[] {
    return [...this.tools.values()];
  }

  get(name: string): ClientTool {
    return this.tools.get(name) as ClientTool;
  }

  /** A past call's tool need not be on offer any more. */
  nameOf(call: Item): string {
    if (call.type !== 'function_call' && call.type !== 'custom_tool_call') {
      return 'name' in call ? call.name : call.type.replace(/_call$/, '');
    }
    return this.find(call.name, call.namespace)?.name ?? flatName(call.namespace, call.name);
  }

  /** For the first pass. */
  choose(given: ResponseFields['tool_choice']): ToolChoice {
    let choice: ToolChoice;
    if (given == null || typeof given === 'string') choice = { mode: given ?? 'auto' };
    else if (given.type !== 'allowed_tools') choice = { mode: 'required', only: this.namesOf(given, true) };
    else {
      if (!given.tools)
        throw new RequestError(400, 'missing_required_parameter', 'tool_choice.tools is missing.', 'tool_choice.tools');
      choice = { mode: given.mode ?? 'auto', only: given.tools.flatMap((chosen) => this.namesOf(chosen, false)) };
    }
    if (choice.mode === 'required' && (choice.only ?? this.all).length === 0) {
      throw invalidValue('tool_choice', 'tool_choice requires a call, but there is no tool to call.');
    }
    return choice;
  }

  private find(name: string | null | undefined, namespace: string | null | undefined): ClientTool | undefined {
    return this.all.find((tool) => tool.bareName === name && tool.namespace === (namespace || undefined));
  }

  private namesOf(chosen: ChosenTool, isForced: boolean): string[] {
    const { type, name, namespace } = chosen;
    const found = this.all.filter((tool) =>
      type === 'namespace' ? tool.namespace === name : tool.kind === type && tool.bareName === name,
    );
    const exact = found.filter((tool) => tool.namespace === (namespace ?? undefined));
    if (found.length > 0) return (exact.length > 0 || namespace ? exact : found).map((tool) => tool.name);
    if (!this.leftOut.includes(type)) {
      throw invalidValue('tool_choice', `tool_choice names "${name ?? type}", which is not among the tools.`);
    }
    if (isForced) throw invalidValue('tool_choice', `tool_choice forces "${type}", which this server cannot run.`);
    return [];
  }

  private freeName(wanted: string): string {
    let name = wanted;
    for (let count = 2; this.tools.has(name); count++) name = `${wanted}_${count}`;
    return name;
  }

  private declare({ type }: GivenTool, path: Path, group?: z.infer<typeof named>): void {
    if (type !== 'function' && type !== 'custom') return void this.leftOut.push(type);
    const tool: z.infer<typeof functionSchema & typeof customSchema> = this.body.parse(
      type === 'function' ? functionSchema : customSchema,
      ...path,
    );
    if (this.find(tool.name, group?.name)) {
      throw invalidValue(`${pathOf(path)}.name`, `Two tools are named "${tool.name}".`);
    }
    const name = this.freeName(flatName(group?.name, tool.name));
    const grammar =
      tool.format?.definition &&
      `The input follows this ${tool.format.syntax ?? ''} grammar:\n${tool.format.definition}`;
    const parameters = type === 'function' ? this.body.exact(...path, 'parameters') : FREE_TEXT;
    this.tools.set(name, {
      kind: type,
      name,
      bareName: tool.name,
      namespace: group?.name,
      strict: tool.strict ?? false,
      declaration: declaration(name, paragraphs(group?.description, tool.description, grammar), parameters),
    });
  }
}
