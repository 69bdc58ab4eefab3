import type { Json } from '../json.js';

/** A schema as the dialects read it: what `JSON.parse` gives, but with a bigint for an integer that it would round. */
export function schemaValue(json: Json): unknown {
  if (json === null || typeof json !== 'object') return json;
  if (Array.isArray(json)) return json.map(schemaValue);
  if (json instanceof Map) return Object.fromEntries([...json].map(([key, member]) => [key, schemaValue(member)]));
  const value = Number(json.spelling);
  const isRounded = Number.isFinite(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(json.spelling);
  return isRounded ? BigInt(json.spelling) : value;
}
