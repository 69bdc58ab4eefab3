import type { ToolDeclaration } from '../dialects/contract.js';
import type { Tool } from './conversation.js';
import { schemaValue } from './grammar/schema-value.js';
import { type Json, type JsonObject, jsonAt, jsonObject, writeJson } from './json.js';

/** Fills in what some templates cannot do without. The client's members keep their order. */
export function declareFunction(given: JsonObject, outer: JsonObject = jsonObject({ type: 'function' })): JsonObject {
  const members = new Map(given);
  if (typeof members.get('description') !== 'string') members.set('description', '');
  const parameters = members.get('parameters');
  if (!(parameters instanceof Map) || parameters.size === 0) {
    members.set('parameters', jsonObject({ type: 'object', properties: new Map() }));
  }
  return new Map<string, Json>(outer).set('function', members);
}

export function toolDeclarations(tools: Tool[]): ToolDeclaration[] {
  return tools.map(({ name, strict, declaration }) => {
    const json = writeJson(declaration);
    const description = jsonAt(declaration, 'function', 'description') as string;
    const parameters = schemaValue(jsonAt(declaration, 'function', 'parameters') ?? null);
    return { name, strict, description, parameters, json };
  });
}
