/** Turns values that a syntax writes without quotes into JSON, by the types that their schema allows. */
import type { Declared } from './declared.js';
import { unescapedJson } from './json.js';
import { respellPython } from './python.js';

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

function finiteJson(text: string): string | undefined {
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

export function nullJson(text: string): string | undefined {
  return text === 'null' || text === 'None' ? 'null' : undefined;
}

/** Text in single quotes or in parentheses is more often prose than Python, unless no string is allowed. */
function pythonJson(text: string, takesTuples: boolean): string | undefined {
  const isLiteral = /^(?:[[{]|(?:True|False|None)$)/.test(text) || (takesTuples && text.startsWith('('));
  return isLiteral ? finiteJson(respellPython(text)) : undefined;
}

/** Where a string is allowed, text becomes something else only if it spells exactly such a value. */
function besideString(text: string, declared: Declared): string | undefined {
  if (declared.isText && nullJson(text) === undefined) return undefined;
  const json = finiteJson(text) ?? (declared.lists(text) ? undefined : pythonJson(text, false));
  return json !== undefined && declared.admits(json) ? json : undefined;
}

/** Where no string is allowed, any reading of the text is better than none. */
function withoutString(text: string, { types }: Declared): string | undefined {
  const scalar =
    nullJson(text) ??
    (types.has('boolean') ? booleanJson(text) : undefined) ??
    (types.has('number') ? numberJson(text) : types.has('integer') ? integerJson(text) : undefined);
  if (scalar !== undefined || !(types.has('array') || types.has('object'))) return scalar;
  return finiteJson(text) ?? pythonJson(text, true);
}

/** A value that does not convert stays the string that it is. */
export function typedJson(raw: string, declared: Declared): string {
  const convert = declared.types.has('string') ? besideString : withoutString;
  return convert(raw.trim(), declared) ?? JSON.stringify(raw);
}
