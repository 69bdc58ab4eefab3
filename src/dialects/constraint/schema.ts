/**
 * Compiles a JSON Schema into rules. XGrammar's own compiler knows only JSON, leaves whitespace unbounded inside a
 * structural tag, and passes over keywords in silence. Whatever these rules match fits the schema; not all that fits
 * the schema is matched.
 */
import { isDeepStrictEqual } from 'node:util';
import { Declared } from '../parse/declared.js';
import {
  areDisjoint,
  asSchema,
  Facets,
  type JsonType,
  jsonTypes,
  keywordsByType,
  passOver,
  type Schema,
  shown,
} from './facets.js';
import { membersSequence } from './members.js';
import type { Notation } from './notation.js';
import { memberStep, type Omission, Omissions } from './omissions.js';
import { literal, type Rules, type Sequence } from './rules.js';
import { fitsScalarKeywords, numericRule, stringRule } from './scalars.js';
import { quoted } from './strings.js';

/** The message is the path at which the limit was passed. */
export class SchemaTooLarge extends Error {}

export interface CompilerOptions {
  /** A keyword that cannot be enforced throws `UnsupportedKeyword`, and is otherwise left out. */
  strict: boolean;
  /** Spends less on strings, for tools that are not strict. */
  thrifty: boolean;
  /** Bounds `Rules.size`. */
  maxSize: number;
}

const maxDepth = 200;
const maxSubschemas = 10_000;
const maxExclusiveOptions = 100;
/** Unless strict, the values that lie past a limit may be anything, and this share of the limit ends the work. */
const lenientOverrun = 1.5;

/** A schema that only this object or array fits. */
function schemaOf(value: object): Schema {
  if (Array.isArray(value)) {
    return { type: 'array', prefixItems: value.map((item) => ({ const: item })), items: false, minItems: value.length };
  }
  const properties = Object.fromEntries(Object.entries(value).map(([key, member]) => [key, { const: member }]));
  return { type: 'object', properties, required: Object.keys(value), additionalProperties: false };
}

function takesAnyKey(names: unknown): boolean {
  return [true, {}, { type: 'string' }].some((plain) => isDeepStrictEqual(names, plain));
}

export class SchemaCompiler {
  readonly omissions: Omissions;
  private readonly compiled = new Map<string, { name: string; omitted: Omission[] }>();
  private readonly ids = new Map<unknown, number>();
  /** The rules of required members, inner ones first. */
  private readonly requiredRules: Array<{ path: string; rule: string }> = [];
  private depth = 0;
  private declared: Declared | undefined;

  constructor(
    private readonly rules: Rules,
    private readonly root: unknown,
    private readonly options: CompilerOptions,
  ) {
    this.omissions = new Omissions(options.strict);
  }

  /** The rule of a value that fits all these schemas. `chosen` are the lists of options that one was picked from. */
  compile(schemas: readonly unknown[], notation: Notation, chosen: readonly unknown[] = []): string {
    const key = `${notation.name} ${this.keyOf(schemas)} ${this.keyOf(chosen)}`;
    const known = this.compiled.get(key);
    if (known) {
      this.omissions.repeat(known.omitted);
      return known.name;
    }
    this.checkSize();
    const entry = { name: this.rules.reserve(), omitted: [] as Omission[] };
    this.compiled.set(key, entry);
    this.depth++;
    entry.omitted = this.omissions.during(() =>
      this.rules.define(entry.name, this.alternatives(schemas, notation, chosen)),
    );
    this.depth--;
    this.checkSize();
    return entry.name;
  }

  /** Where nothing fits the schema: the innermost required member that is the cause, or else the whole. */
  unsatisfiablePath(): string {
    return this.requiredRules.reduceRight(
      (found, { path, rule }) => (path.startsWith(found) && !this.rules.canMatch(rule) ? path : found),
      '$',
    );
  }

  /** The greatest share of a limit that is used. */
  private load(moreSize = 0): number {
    const size = (this.rules.size + moreSize) / this.options.maxSize;
    return Math.max(size, this.depth / maxDepth, this.compiled.size / maxSubschemas);
  }

  private checkSize(): void {
    if (this.load() > (this.options.strict ? 1 : lenientOverrun)) throw new SchemaTooLarge(this.omissions.path);
  }

  /** The rule of a member or an item. `step` leads there from the value that has it. */
  private part(step: string, schemas: readonly unknown[], notation: Notation): string {
    return this.omissions.below(step, () => {
      if (this.options.strict || schemas.length === 0 || this.load() <= 1) return this.compile(schemas, notation);
      this.omissions.refuse('*', 'lies past the limit of size or depth');
      return this.compile([], notation);
    });
  }

  private keyOf(values: readonly unknown[]): string {
    for (const value of values) if (!this.ids.has(value)) this.ids.set(value, this.ids.size);
    return [...new Set(values.map((value) => this.ids.get(value)))].sort().join();
  }

  private readonly facetsOf = (schemas: readonly unknown[]): Facets =>
    new Facets(schemas, this.root, this.omissions.refuse);

  private alternatives(schemas: readonly unknown[], notation: Notation, chosen: readonly unknown[]): Sequence[] {
    const facets = this.facetsOf(schemas);
    if (facets.impossible) return [];
    const choice = facets.openChoice(chosen);
    if (choice) {
      const { keyword, options } = choice;
      if (keyword === 'oneOf') this.checkExclusive(schemas, options);
      return options.map((option) => [this.compile([...schemas, option], notation, [...chosen, options])]);
    }
    const literals = facets.literals();
    if (literals && this.hasRoomFor(literals))
      return literals.flatMap((value) => this.literalValue(facets, value, notation));
    if (literals) this.omissions.refuse(facets.values('enum').length > 0 ? 'enum' : 'const', 'is too large');
    return this.typesToWrite(facets, notation).flatMap((type) => this.typedValue(facets, type, notation));
  }

  /** Under `strict`, a list with no room fails the check of the size instead. */
  private hasRoomFor(literals: readonly unknown[]): boolean {
    const size = literals.reduce(
      (sum: number, value) => sum + (typeof value === 'string' ? value : shown(value)).length + 2,
      0,
    );
    return this.options.strict || this.load(size) <= 1;
  }

  private checkExclusive(schemas: readonly unknown[], options: readonly unknown[]): void {
    // What the options leave out is noted when they are compiled, at its own path.
    const facetsOf = (parts: readonly unknown[]): Facets => new Facets(parts, this.root, passOver);
    const all = options.slice(0, maxExclusiveOptions).map((option) => facetsOf([...schemas, option]));
    const exclusive = all.every((a, index) => all.slice(index + 1).every((b) => areDisjoint(a, b, facetsOf)));
    if (!exclusive || options.length > all.length)
      this.omissions.refuse('oneOf', 'cannot be enforced where options may overlap');
  }

  private typesToWrite(facets: Facets, notation: Notation): JsonType[] {
    const allowed = facets.types();
    if (notation.raw) return allowed.filter((type) => type === 'string' || type === 'null');
    // A schema with `properties` and no `type` means an object, although it allows anything else.
    const meant = allowed.filter((type) => keywordsByType[type]?.some((keyword) => facets.values(keyword).length > 0));
    const types = allowed.length === jsonTypes.length && meant.length > 0 ? meant : allowed;
    return types.filter((type) => type !== 'integer' || !types.includes('number'));
  }

  private literalValue(facets: Facets, value: unknown, notation: Notation): Sequence[] {
    if (!fitsScalarKeywords(facets, value)) return [];
    if (value === null) return this.typedValue(facets, 'null', notation);
    if (typeof value === 'string') return [quoted(value, notation.text)].filter((sequence) => sequence !== undefined);
    if (notation.raw) return [];
    if (typeof value !== 'object') return [[literal(String(value))]];
    const others = facets.schemas.map(
      ({ enum: _enum, const: _const, anyOf: _anyOf, oneOf: _oneOf, allOf: _allOf, $ref, ...rest }) => rest,
    );
    return [[this.compile([schemaOf(value), ...others], notation)]];
  }

  private typedValue(facets: Facets, type: JsonType, notation: Notation): Sequence[] {
    switch (type) {
      case 'null':
        return [[literal('null'), ...(notation.raw?.afterNull ?? [])]];
      case 'boolean':
        return [[literal('true')], [literal('false')]];
      case 'integer':
      case 'number':
        return [[numericRule(this.rules, facets, type === 'integer')]];
      case 'string':
        return [[stringRule(this.rules, facets, notation.text, this.options.thrifty)]];
      case 'array':
        return this.array(facets, notation);
      case 'object':
        return this.object(facets, notation);
    }
  }

  private array(facets: Facets, notation: Notation): Sequence[] {
    const { rules } = this;
    const { min, max } = facets.counts('Items');
    if (max > 1 && facets.values('uniqueItems').includes(true)) this.omissions.refuse('uniqueItems');
    const prefixes = [...facets.values('prefixItems'), ...facets.values('items')].filter(Array.isArray);
    const listed = Math.min(Math.max(1, ...prefixes.map(({ length }) => length)), max);
    const space = notation.space(rules);
    const step = (index: number): string => (prefixes.some(({ length }) => index < length) ? `[${index}]` : '[*]');
    const item = (index: number): string => this.part(step(index), facets.item(index), notation);
    const comma = [literal(','), ...space];
    const close = [...space, literal(']')];
    if (max < 1) return min > max ? [] : [[literal('[]')]];
    let rest = rules.add([
      [rules.repeat(rules.add([[...comma, item(listed)]]), Math.max(min - listed, 0), max - listed), ...close],
    ]);
    for (let index = listed - 1; index > 0; index--)
      rest = rules.add([[...comma, item(index), rest], ...(index >= min ? [close] : [])]);
    return min > max ? [] : [[literal('['), ...space, item(0), rest], ...(min === 0 ? [[literal('[]')]] : [])];
  }

  /** An object that names its members has those alone. */
  private object(facets: Facets, notation: Notation): Sequence[] {
    const { rules } = this;
    const required = new Set(facets.required());
    const declared = facets.values('properties').flatMap((properties) => Object.keys(asSchema(properties) ?? {}));
    const keys = [...new Set([...declared, ...required])];
    if (keys.length === 0) return this.dictionary(facets, notation);
    if (notation.sortsKeys) keys.sort((a, b) => (a.toLowerCase() < b.toLowerCase() ? -1 : 1));
    const { min, max } = facets.counts('Properties');
    if (min > Math.max(required.size, 1)) this.omissions.refuse('minProperties');
    if (max < keys.length) this.omissions.refuse('maxProperties');
    if (facets.values('patternProperties').length > 0)
      this.omissions.refuse('patternProperties', 'cannot be enforced beside named members');
    const names = this.facetsOf(facets.values('propertyNames'));
    const listed = names.openChoice([]) ? undefined : this.listedKeys(names);
    if (!listed && !facets.values('propertyNames').every(takesAnyKey)) {
      this.omissions.refuse('propertyNames', 'cannot be enforced beside named members');
    }

    const space = notation.space(rules);
    const members = keys.map((key) => {
      const start = !listed || listed.has(key) ? notation.key(key) : undefined;
      const { notation: inner, after } = notation.member(() => this.isText(key));
      const step = memberStep(key);
      const rule = rules.add(start ? [[...start, ...space, this.part(step, facets.member(key), inner), ...after]] : []);
      if (required.has(key)) this.requiredRules.push({ path: this.omissions.path + step, rule });
      return { rule, required: required.has(key) };
    });
    const { open, close } = notation.brackets;
    return [membersSequence(rules, members, notation), ...(required.size + min === 0 ? [[...open, ...close]] : [])];
  }

  /** An object whose keys the model picks. */
  private dictionary(facets: Facets, notation: Notation): Sequence[] {
    const { rules } = this;
    const { min, max } = facets.counts('Properties');
    // A key can come twice, and then counts once.
    if (min > 1) this.omissions.refuse('minProperties');
    const patterns = facets.values('patternProperties').flatMap((entries) => Object.entries(asSchema(entries) ?? {}));
    if (patterns.length > 1)
      this.omissions.refuse('patternProperties', 'cannot be enforced with more than one pattern');
    const [pattern] = patterns;
    const others = this.facetsOf(facets.schemas.filter((schema) => !schema.patternProperties));
    const values = pattern ? [pattern[1], ...others.member()] : facets.member();
    const names = this.facetsOf([...facets.values('propertyNames'), ...(pattern ? [{ pattern: pattern[0] }] : [])]);
    const { open, separator, close } = notation.brackets;
    const space = notation.space(rules);
    const { notation: inner, after } = notation.member(() => values.length === 0 || this.isText());
    const member = rules.add([[this.freeKey(names, notation), ...space, this.part('.*', values, inner), ...after]]);
    const more = rules.repeat(rules.add([[...separator, ...space, member]]), 0, max - 1);
    return [[...open, ...space, member, more, ...space, ...close], ...(min === 0 ? [[...open, ...close]] : [])];
  }

  /** Whether the parser takes this argument for text. */
  private isText(key?: string): boolean {
    this.declared ??= new Declared(this.root);
    return this.declared.member(key).isText;
  }

  private freeKey(names: Facets, notation: Notation): string {
    const { quoting, pattern, after } = notation.anyKey;
    if (['anyOf', 'oneOf'].some((keyword) => names.values(keyword).length > 0)) this.omissions.refuse('propertyNames');
    const listed = this.listedKeys(names);
    if (!listed)
      return this.rules.add([[stringRule(this.rules, names, quoting, this.options.thrifty, pattern), ...after]]);
    return this.rules.add([...listed].map((key) => notation.key(key)).filter((key) => key !== undefined));
  }

  /** The keys that `propertyNames` allows, if it lists them. */
  private listedKeys(names: Facets): Set<string> | undefined {
    const listed = names.impossible || !names.types().includes('string') ? [] : names.literals();
    return (
      listed && new Set(listed.filter((key) => typeof key === 'string').filter((key) => fitsScalarKeywords(names, key)))
    );
  }
}
