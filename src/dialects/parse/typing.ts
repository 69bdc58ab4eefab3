/** Turns values that a syntax writes without quotes into JSON, by their declared type. */
import { unescapedJson } from './json.js';

export type Schema = Record<string, unknown>;

export function asSchema(value: unknown): Schema | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? (value as Schema) : undefined;
}

export function propertySchema(schema: unknown, key: string): Schema | undefined {
  const properties = asSchema(asSchema(schema)?.properties);
  return properties && Object.hasOwn(properties, key) ? asSchema(properties[key]) : undefined;
}

/** The usual spelling of an optional string in a strict tool: a list of the two types, or a choice of them. */
export function isNullableString(schema: Schema | undefined): boolean {
  const types = schema?.type ?? (Array.isArray(schema?.anyOf) && schema.anyOf.map((option) => asSchema(option)?.type));
  return Array.isArray(types) && types.length === 2 && types.includes('string') && types.includes('null');
}

function integerJson(text: string): string | undefined {
  return /^[+-]?\d+$/.test(text) ? text.replace(/^(?:\+|(-))?0*(?=\d)/, '$1') : undefined;
}

export function numberJson(text: string): string | undefined {
  const isDecimal = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i.test(text);
  return integerJson(text) ?? (isDecimal && Number.isFinite(Number(text)) ? String(Number(text)) : undefined);
}

export function booleanJson(text: string): string | undefined {
  return /^(?:true|false)$/i.test(text) ? text.toLowerCase() : undefined;
}

export function finiteJson(text: string): string | undefined {
  try {
    let finite = true;
    JSON.parse(text, (_key, value) => {
      finite &&= typeof value !== 'number' || Number.isFinite(value);
      return value;
    });
    return finite ? unescapedJson(text) : undefined;
  } catch {
    return undefined;
  }
}

const scalarConverters = new Map<unknown, (text: string) => string | undefined>([
  ['integer', integerJson],
  ['number', numberJson],
  ['boolean', booleanJson],
]);

export function isConvertedScalar(type: unknown): boolean {
  return scalarConverters.has(type);
}

/** A value that does not convert stays the string that it is. */
export function typedJson(raw: string, type: unknown): string {
  const convert = type === 'string' ? undefined : (scalarConverters.get(type) ?? finiteJson);
  return convert?.(raw.trim()) ?? JSON.stringify(raw);
}
