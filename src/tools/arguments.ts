import { type Json, type JsonObject, tryReadJson } from '../turn/json.js';
import type { ToolSettings } from './config.js';
import { numberOf } from './exact-numbers.js';

export type Values = Record<string, unknown>;

function plainValue(json: Json): unknown {
  if (json === null || typeof json !== 'object') return json;
  if (Array.isArray(json)) return json.map(plainValue);
  return json instanceof Map ? valuesOf(json) : numberOf(json.spelling);
}

/** Long numbers keep all their digits. */
export function valuesOf(object: JsonObject): Values {
  return Object.fromEntries([...object].map(([name, member]) => [name, plainValue(member)]));
}

/** Undefined unless the text is a JSON object. No text at all is an empty one. */
export function argumentsIn(text: string): Values | undefined {
  const json = tryReadJson(text.trim() || '{}');
  return json instanceof Map ? valuesOf(json) : undefined;
}

/** The caller's settings on a hosted tool beat what the model wrote. */
export function withCallersSettings(written: Values, declaration: Values, user: string | null | undefined): Values {
  const settings = Object.entries(declaration).filter(([name, value]) => name !== 'type' && value != null);
  const values: Values = { ...written, ...Object.fromEntries(settings) };
  return user == null || values.user != null ? values : { ...values, user };
}

/** The operator's file has the last word. */
export function mapped(values: Values, mapping: ToolSettings['arg_mapping']): Values {
  const renames = new Map(Object.entries(mapping?.renames ?? {}));
  const kept = Object.entries(values).filter(([name]) => !renames.has(name));
  const renamed = [...renames].flatMap(([from, to]) => (Object.hasOwn(values, from) ? [[to, values[from]]] : []));
  return { ...mapping?.defaults, ...Object.fromEntries([...kept, ...renamed]), ...mapping?.overrides };
}
