/** Reads JSON Schema keywords. A value must fit a list of schemas at once, which is all that `allOf` and `$ref` mean. */
import { isDeepStrictEqual } from 'node:util';

export type Schema = Record<string, unknown>;

export function asSchema(value: unknown): Schema | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? (value as Schema) : undefined;
}

/** Throws where the keyword must be enforced, which a label never must. Where it returns, the keyword is left out. */
export type Refuse = (keyword: string, reason?: string, isLabel?: boolean) => void;

export const passOver: Refuse = () => {};

export const jsonTypes = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'] as const;
export type JsonType = (typeof jsonTypes)[number];

/** The keywords that say something about values of one type. */
export const keywordsByType: Partial<Record<JsonType, readonly string[]>> = {
  object: [
    'properties',
    'required',
    'additionalProperties',
    'patternProperties',
    'propertyNames',
    'minProperties',
    'maxProperties',
  ],
  array: ['items', 'prefixItems', 'minItems', 'maxItems', 'uniqueItems'],
  string: ['minLength', 'maxLength', 'pattern'],
  number: ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf'],
};

const neverEnforced = [
  'not',
  'if',
  'contains',
  'dependencies',
  'dependentRequired',
  'dependentSchemas',
  '$dynamicRef',
  '$recursiveRef',
];

/** The start of a keyword's value, for a message. */
export function shown(value: unknown): string {
  return JSON.stringify(value ?? null, (_key, part) => (typeof part === 'bigint' ? Number(part) : part)).slice(0, 100);
}

export function typeOfValue(value: unknown): JsonType {
  if (value === null) return 'null';
  if (Array.isArray(value)) return 'array';
  return typeof value === 'bigint' || Number.isInteger(value) ? 'integer' : (typeof value as JsonType);
}

const hasProperty = ({ properties }: Schema, key: string): boolean => Object.hasOwn(asSchema(properties) ?? {}, key);

function memberOf(list: readonly unknown[]): (value: unknown) => boolean {
  const values = new Set(list);
  const structured = list.filter((value) => typeof value === 'object');
  return (value) =>
    values.has(value) || (typeof value === 'object' && structured.some((other) => isDeepStrictEqual(value, other)));
}

function resolve(root: unknown, reference: unknown): unknown {
  if (typeof reference !== 'string' || !/^#(?:\/|$)/.test(reference)) return undefined;
  let target = root;
  for (const step of reference.split('/').slice(1)) {
    const decoded = step.replace(/(?:%[0-9a-f]{2})+/gi, (run) =>
      Buffer.from(run.replaceAll('%', ''), 'hex').toString(),
    );
    const key = decoded.replaceAll('~1', '/').replaceAll('~0', '~');
    if (typeof target !== 'object' || target === null || !Object.hasOwn(target, key)) return undefined;
    target = (target as Schema)[key];
  }
  return target;
}

export class Facets {
  readonly schemas: Schema[] = [];
  /** One of the schemas is `false`. */
  impossible = false;

  constructor(
    schemas: readonly unknown[],
    private readonly root: unknown,
    readonly refuse: Refuse,
  ) {
    const all = new Set(schemas);
    for (const candidate of all) {
      this.impossible ||= candidate === false;
      const schema = asSchema(candidate);
      if (!schema) {
        if (typeof candidate !== 'boolean') refuse(shown(candidate), 'is not a schema');
        continue;
      }
      this.schemas.push(schema);
      for (const keyword of neverEnforced) if (schema[keyword] !== undefined) refuse(keyword);
      for (const part of this.listOf(schema, 'allOf') ?? []) all.add(part);
      if (schema.$ref === undefined) continue;
      const target = resolve(root, schema.$ref);
      if (target === undefined) refuse('$ref', `points at ${shown(schema.$ref)}, which is not in the schema`);
      else all.add(target);
    }
  }

  /** Null counts as absent, as some generators write it. */
  values(keyword: string): unknown[] {
    return this.schemas.map((schema) => schema[keyword]).filter((value) => value !== undefined && value !== null);
  }

  listOf(schema: Schema, keyword: string): unknown[] | undefined {
    const list = schema[keyword] ?? undefined;
    if (list === undefined || Array.isArray(list)) return list;
    this.refuse(keyword, 'must be a list');
    return undefined;
  }

  /** The first list of options that is not among those already `chosen` from. */
  openChoice(chosen: readonly unknown[]): { keyword: string; options: unknown[] } | undefined {
    for (const schema of this.schemas) {
      for (const keyword of ['anyOf', 'oneOf']) {
        const options = this.listOf(schema, keyword);
        if (options && !chosen.includes(options)) return { keyword, options };
      }
    }
    return undefined;
  }

  numbers(keyword: string): number[] {
    const values = this.values(keyword).map((value) => (typeof value === 'bigint' ? Number(value) : value));
    return values.filter((value): value is number => {
      if (!Number.isFinite(value)) this.refuse(keyword, 'must be a number');
      return Number.isFinite(value);
    });
  }

  /** The tightest of `minNAME` and `maxNAME`. */
  counts(name: 'Length' | 'Items' | 'Properties'): { min: number; max: number } {
    const max = Math.floor(Math.min(...this.numbers(`max${name}`)));
    const min = Math.ceil(Math.min(Math.max(0, ...this.numbers(`min${name}`)), 2 ** 31));
    return { min, max: max >= 2 ** 31 ? Number.POSITIVE_INFINITY : max };
  }

  /** The types that are allowed. Where `number` is, so is `integer`. */
  types(): JsonType[] {
    let allowed: JsonType[] = [...jsonTypes];
    for (const { type, nullable } of this.schemas) {
      if (type === undefined) continue;
      const listed = [type, nullable === true ? 'null' : []].flat();
      if (listed.some((name) => !jsonTypes.includes(name as JsonType)))
        this.refuse('type', `has the unknown value ${shown(type)}`);
      else
        allowed = allowed.filter((name) => listed.includes(name) || (name === 'integer' && listed.includes('number')));
    }
    return allowed;
  }

  /** The values that `enum` and `const` leave, if there are any such keywords. */
  literals(): unknown[] | undefined {
    const lists = this.schemas.flatMap((schema) => {
      const listed = this.listOf(schema, 'enum');
      return [...(listed ? [listed] : []), ...(schema.const === undefined ? [] : [[schema.const]])];
    });
    const types = this.types();
    const others = lists.slice(1).map(memberOf);
    return lists[0]?.filter(
      (value) => types.includes(typeOfValue(value)) && others.every((isListed) => isListed(value)),
    );
  }

  /** Pydantic needs the member that tells a union's options apart, but lists it as required only if it has no default. */
  required(): string[] {
    return this.schemas
      .flatMap((schema) => [...(this.listOf(schema, 'required') ?? []), asSchema(schema.discriminator)?.propertyName])
      .filter((key) => typeof key === 'string');
  }

  names(key: string): boolean {
    return this.schemas.some((schema) => hasProperty(schema, key));
  }

  /** The schemas that a member's value must fit. Without a key, those for a member that none of them names. */
  member(key?: string): unknown[] {
    const named = (schema: Schema): boolean => key !== undefined && hasProperty(schema, key);
    const unevaluated = this.unevaluated('unevaluatedProperties', named);
    const own = this.schemas.map((schema) =>
      named(schema) ? (schema.properties as Schema)[key as string] : (schema.additionalProperties ?? true),
    );
    return [...own, ...unevaluated].filter((schema) => schema !== true);
  }

  /** The schemas of an array's item at this index. */
  item(index: number): unknown[] {
    const ownOf = ({ prefixItems, items, additionalItems }: Schema): unknown => {
      const [prefix, rest] = Array.isArray(items) ? [items, additionalItems] : [prefixItems, items];
      return (Array.isArray(prefix) ? prefix[index] : undefined) ?? rest;
    };
    const describes = (schema: Schema): boolean => ownOf(schema) != null;
    return [...this.schemas.filter(describes).map(ownOf), ...this.unevaluated('unevaluatedItems', describes)];
  }

  /** Such a keyword sees what its own schema and the parts of that evaluate, but nothing beside or above it. */
  private unevaluated(keyword: string, evaluates: (schema: Schema) => boolean): unknown[] {
    const holders = this.schemas.filter((schema) => schema[keyword] != null);
    return holders.filter((holder) => !this.partsOf(holder).some(evaluates)).map((holder) => holder[keyword]);
  }

  /** The schema, and those of ours that it brings in. */
  private partsOf(whole: Schema): Schema[] {
    const parts = new Set([whole]);
    for (const { allOf, anyOf, oneOf, $ref } of parts) {
      for (const part of [allOf, anyOf, oneOf, resolve(this.root, $ref)].flat()) {
        if (this.schemas.includes(part as Schema)) parts.add(part as Schema);
      }
    }
    return [...parts];
  }
}

/** True only if it is certain that no value fits both. It looks at types, constants and required members. */
export function areDisjoint(a: Facets, b: Facets, facetsOf: (schemas: unknown[]) => Facets, nested = false): boolean {
  if (a.impossible || b.impossible) return true;
  const typesOf = (facets: Facets): JsonType[] => facets.literals()?.map(typeOfValue) ?? facets.types();
  const common = typesOf(a).filter(memberOf(typesOf(b)));
  if (common.length === 0) return true;
  const [left, right] = [a.literals(), b.literals()];
  if (left && right) return !left.some(memberOf(right));
  if (nested || common.some((type) => type !== 'object')) return false;
  if (a.values('patternProperties').length + b.values('patternProperties').length > 0) return false;
  return [...a.required(), ...b.required()].some((key) =>
    areDisjoint(facetsOf(a.member(key)), facetsOf(b.member(key)), facetsOf, true),
  );
}
