/** Reads the many fields in which clients ask for a format of the reply. Each is enforced or refused, on every API. */
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { paramOfFormat, type ResponseFormat } from '../dialects/contract.js';
import { invalidValue } from '../turn/errors.js';
import { schemaValue } from '../turn/grammar/schema-value.js';
import { type Json, tryReadJson } from '../turn/json.js';
import { type JsonBody, type Path, pathOf } from './body.js';
import { refuseUnsupported, type Unsupported, type UnsupportedFields } from './unsupported.js';

const text = z.string().nullish();
const flag = z.boolean().nullish();
const jsonObject = z.record(z.string(), z.unknown());
const jsonSchema = z.union([jsonObject, z.boolean()], 'Expected a JSON schema').nullish();
const schemaOrText = z.union([jsonObject, z.boolean(), z.string()], 'Expected a JSON schema').nullish();
const choices = z.array(z.string()).min(1).nullish();

/** Chat Completions wraps the schema in `json_schema`. Responses, Messages and llama.cpp put it beside the type. */
const typedFormat = z.object({
  type: z.enum(['text', 'json_object', 'json_schema']),
  schema: jsonSchema,
  strict: flag,
  json_schema: z.looseObject({ name: text, description: text, schema: jsonSchema, strict: flag }).nullish(),
});

const structuredOutputs = z.strictObject({
  json: schemaOrText,
  regex: text,
  choice: choices,
  grammar: text,
  json_object: flag,
  // The grammars behave as if these two were set.
  disable_fallback: flag,
  disable_additional_properties: flag,
  disable_any_whitespace: flag,
  whitespace_pattern: text,
  structural_tag: text,
});

/** For the schema of every request that generates. */
export const formatFields = {
  response_format: typedFormat.nullish(),
  // llama.cpp
  json_schema: schemaOrText,
  grammar: text,
  // vLLM
  structured_outputs: structuredOutputs.nullish(),
  guided_json: schemaOrText,
  guided_regex: text,
  guided_choice: choices,
  guided_grammar: text,
  // SGLang
  regex: text,
  ebnf: text,
};
const formatsSchema = z.object(formatFields);

const LAZY: Unsupported = { advice: 'A grammar applies from the first token of the answer.' };
const SPACE: Unsupported = {
  isNeutral: (value) => value === false,
  advice: 'The space between JSON tokens cannot be chosen.',
};
const TAGS: Unsupported = { advice: 'Use tools with strict: true.' };
const UNSUPPORTED: UnsupportedFields = {
  grammar_lazy: LAZY,
  grammar_triggers: LAZY,
  guided_whitespace_pattern: SPACE,
  structural_tag: TAGS,
};
const UNSUPPORTED_OUTPUTS: UnsupportedFields = {
  whitespace_pattern: SPACE,
  disable_any_whitespace: SPACE,
  structural_tag: TAGS,
};

/** The schema at `path`, which may be given as JSON text. `param` is the field that errors and reports name. */
export function schemaFormat(body: JsonBody, path: Path, param = pathOf(path), strict = false): ResponseFormat {
  const given = body.exact(...path) as Json;
  const schema = typeof given === 'string' ? tryReadJson(given) : given;
  if (!(schema instanceof Map) && typeof schema !== 'boolean') {
    throw invalidValue(pathOf(path), `${pathOf(path)} is neither a JSON schema nor the JSON text of one.`);
  }
  return { type: 'json_schema', schema: schemaValue(schema), strict, param };
}

function typedFormats(body: JsonBody, path: Path): ResponseFormat[] {
  const format = body.parse(typedFormat.nullish(), ...path);
  if (!format) return [];
  const param = pathOf(path);
  const { name: _name, description: _description, schema, strict, ...strays } = format.json_schema ?? {};
  if (schema == null && Object.keys(strays).length > 0) {
    throw invalidValue(`${param}.json_schema`, `The schema belongs in ${param}.json_schema.schema.`);
  }
  const places = [
    ...(schema == null ? [] : [['json_schema', 'schema']]),
    ...(format.schema == null ? [] : [['schema']]),
  ];
  if (format.type === 'text') {
    if (places.length > 0) throw invalidValue(`${param}.type`, `${param} has a schema, but its type is "text".`);
    return [];
  }
  if (places.length > 0) {
    return places.map((place) => schemaFormat(body, [...path, ...place], param, Boolean(strict ?? format.strict)));
  }
  if (format.type === 'json_schema' && !format.json_schema) {
    throw invalidValue(`${param}.json_schema`, `${param} has the type "json_schema", but no schema.`);
  }
  return [{ type: 'json_object', param }];
}

/** Clients send an empty text for a field that they do not use. */
function otherFormats(body: JsonBody): ResponseFormat[] {
  const fields = body.parse(formatsSchema);
  const nested = fields.structured_outputs ?? {};
  const schema = (given: unknown, param: string): ResponseFormat[] =>
    given == null || given === '' ? [] : [schemaFormat(body, param.split('.'))];
  const regex = (pattern: string | null | undefined, param: string): ResponseFormat[] =>
    pattern ? [{ type: 'regex', pattern, param }] : [];
  const gbnf = (grammar: string | null | undefined, param: string): ResponseFormat[] =>
    grammar ? [{ type: 'gbnf', grammar, param }] : [];
  const choice = (list: string[] | null | undefined, param: string): ResponseFormat[] =>
    list ? [{ type: 'choice', choices: list, param }] : [];
  return [
    ...schema(fields.json_schema, 'json_schema'),
    ...schema(fields.guided_json, 'guided_json'),
    ...schema(nested.json, 'structured_outputs.json'),
    ...(nested.json_object ? [{ type: 'json_object', param: 'structured_outputs.json_object' } as const] : []),
    ...regex(fields.regex, 'regex'),
    ...regex(fields.guided_regex, 'guided_regex'),
    ...regex(nested.regex, 'structured_outputs.regex'),
    ...choice(fields.guided_choice, 'guided_choice'),
    ...choice(nested.choice, 'structured_outputs.choice'),
    ...gbnf(fields.grammar, 'grammar'),
    ...gbnf(fields.ebnf, 'ebnf'),
    ...gbnf(fields.guided_grammar, 'guided_grammar'),
    ...gbnf(nested.grammar, 'structured_outputs.grammar'),
  ];
}

/** Clients that serve several kinds of server send one format in several fields, or a schema beside JSON mode. */
function merged(a: ResponseFormat, b: ResponseFormat): ResponseFormat {
  if (a.type === 'json_object' && b.type === 'json_schema') return b;
  if (a.type === 'json_schema' && b.type === 'json_object') return a;
  if (a.type === 'json_schema' && b.type === 'json_schema' && isDeepStrictEqual(a.schema, b.schema)) {
    return b.strict ? b : a;
  }
  if (isDeepStrictEqual({ ...a, param: '' }, { ...b, param: '' })) return a;
  const [first, second] = [paramOfFormat(a), paramOfFormat(b)];
  const which = first === second ? `${first} has two schemas, which` : `${first} and ${second}`;
  throw invalidValue(second, `${which} ask for different formats. Send one of them.`);
}

/** `ownPlaces` are where the API has a `typedFormat` of its own. Undefined if the reply is free text. */
export function formatOf(body: JsonBody, ...ownPlaces: Path[]): ResponseFormat | undefined {
  refuseUnsupported(body, UNSUPPORTED);
  refuseUnsupported(body.under('structured_outputs'), UNSUPPORTED_OUTPUTS);
  const typed = [...ownPlaces, ['response_format']].flatMap((path) => typedFormats(body, path));
  const formats = [...typed, ...otherFormats(body)];
  return formats.length > 0 ? formats.reduce(merged) : undefined;
}
