/** For templates that throw on a valid schema, because they join its members to text. */
import { type Json, type JsonObject, jsonAt, jsonObject, writeJson } from '../json.js';

/** Changes a copy of one schema, and leaves those inside it. */
type Mend = (schema: JsonObject) => void;

const MENDS: Mend[] = [
  (schema) => {
    if (typeof schema.get('description') !== 'string') schema.set('description', '');
  },
  (schema) => {
    const standard = schema.get('default');
    const isChoice = schema.has('enum') || schema.has('oneOf');
    if (isChoice && standard !== undefined && typeof standard !== 'string') schema.set('default', writeJson(standard));
  },
  (schema) => {
    const listed = schema.get('type');
    if (!Array.isArray(listed)) return;
    const types = listed.filter((type) => type !== 'null');
    if (types.length < listed.length) schema.set('nullable', true);
    if (types.length === 1) schema.set('type', types[0] as Json);
    else schema.set('anyOf', schema.get('anyOf') ?? types.map((type) => jsonObject({ type }))).delete('type');
  },
  (schema) => {
    if (!schema.has('type')) schema.set('type', 'any');
  },
];

const HOLDS_SCHEMAS = ['items', 'prefixItems', 'additionalProperties', 'anyOf', 'oneOf', 'allOf'];
const NAMES_SCHEMAS = ['properties', '$defs', 'definitions'];

function withInnerMended(schema: JsonObject, mends: Mend[]): JsonObject {
  const mended = (inner: Json): Json => {
    if (Array.isArray(inner)) return inner.map(mended);
    if (!(inner instanceof Map)) return inner;
    const copy = withInnerMended(inner, mends);
    for (const mend of mends) mend(copy);
    return copy;
  };
  const members = [...schema].map(([key, member]): [string, Json] => {
    if (HOLDS_SCHEMAS.includes(key)) return [key, mended(member)];
    if (!NAMES_SCHEMAS.includes(key) || !(member instanceof Map)) return [key, member];
    return [key, new Map([...member].map(([name, inner]) => [name, mended(inner)]))];
  });
  return new Map(members);
}

function mendTool(declaration: JsonObject, mends: Mend[]): JsonObject {
  const parameters = jsonAt(declaration, 'function', 'parameters');
  if (!(parameters instanceof Map)) return declaration;
  const members = new Map(declaration.get('function') as JsonObject);
  return new Map(declaration).set('function', members.set('parameters', withInnerMended(parameters, mends)));
}

/** Every choice of mends, those that change least first. */
const CHOICES = Array.from({ length: 2 ** MENDS.length }, (_, bits) => MENDS.filter((_, at) => (bits >> at) & 1)).sort(
  (a, b) => a.length - b.length,
);

/** The declarations with the fewest mends that the template takes, or undefined if no mend helps. */
export function mendTools(tools: JsonObject[], isTaken: (tools: JsonObject[]) => boolean): JsonObject[] | undefined {
  for (const mends of CHOICES) {
    const mended = tools.map((tool) => mendTool(tool, mends));
    if (isTaken(mended)) return mends.length > 0 ? mended : undefined;
  }
  return undefined;
}
