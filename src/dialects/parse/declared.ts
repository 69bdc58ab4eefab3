/** What a tool's schema says about one value of its arguments, through `$ref`, `allOf`, `anyOf` and `oneOf`. */
import { Facets, type JsonType, passOver, typeOfValue } from '../constraint/facets.js';

/** In subschemas read for one value. A parser runs on the server's main thread, so options past this stay undecided. */
const maxSubschemas = 1000;

/** One entry for each way to decide the lists of options. */
function branchesOf(root: unknown, options: ReadonlyArray<readonly unknown[]>): Facets[] {
  const open = options.map((schemas) => ({ schemas, chosen: [] as unknown[] }));
  const branches: Facets[] = [];
  let spent = 0;
  for (const { schemas, chosen } of open) {
    const facets = new Facets(schemas, root, passOver);
    if (facets.impossible) continue;
    const list = facets.openChoice(chosen)?.options;
    spent += facets.schemas.length * (list?.length ?? 1);
    if (!list || spent > maxSubschemas) branches.push(facets);
    else open.push(...list.map((option) => ({ schemas: [...schemas, option], chosen: [...chosen, list] })));
  }
  return branches;
}

function typesOf(facets: Facets): JsonType[] {
  const types = facets.types();
  const listed = facets.literals()?.map(typeOfValue);
  // A listed 1 may be written as 1.0 where the type is `number`.
  return types.filter((type) => !listed || listed.includes(type) || (type === 'number' && listed.includes('integer')));
}

function typeOfJson(json: string): JsonType {
  const type = typeOfValue(JSON.parse(json));
  return type === 'integer' && !/^-?\d+$/.test(json) ? 'number' : type;
}

export class Declared {
  /** The types of the values that fit. Where `number` is, `integer` need not be. */
  readonly types: ReadonlySet<JsonType>;
  private readonly branches: Facets[];

  /** The value fits all the schemas of one of the `options`. By default it is the arguments themselves. */
  constructor(
    private readonly root: unknown,
    options: ReadonlyArray<readonly unknown[]> = [[root ?? true]],
  ) {
    const branches = branchesOf(root, options);
    // Where nothing fits, the schema is no help in reading the value.
    this.branches = branches.length > 0 ? branches : branchesOf(root, [[]]);
    this.types = new Set(this.branches.flatMap(typesOf));
  }

  /** A string, or else null. The XML syntaxes write such a value raw. */
  get isText(): boolean {
    return this.types.has('string') && this.types.size === (this.types.has('null') ? 2 : 1);
  }

  /** Without a key, a member that the schema does not name. Branches that name a key know best what it means. */
  member(key?: string): Declared {
    const naming = this.branches.filter((facets) => key !== undefined && facets.names(key));
    if (naming.length > 0) return this.part(naming.map((facets) => facets.member(key)));
    // A client's pattern is never run, so any key may match it.
    return this.part(
      this.allowing('object').map((facets) => (facets.values('patternProperties').length > 0 ? [] : facets.member())),
    );
  }

  item(index: number): Declared {
    return this.part(this.allowing('array').map((facets) => facets.item(index)));
  }

  /** Whether this text is among the values of an `enum` or a `const`. */
  lists(text: string): boolean {
    return this.branches.some((facets) => facets.literals()?.includes(text));
  }

  /** Whether this valid JSON has an allowed type and, if it is a number or a word, is among the listed values. */
  admits(json: string): boolean {
    const type = typeOfJson(json);
    const isAtom = type !== 'string' && type !== 'array' && type !== 'object';
    const isValue = (value: unknown): boolean =>
      value === JSON.parse(json) || (typeof value === 'bigint' && String(value) === json);
    return this.branches.some((facets) => {
      const literals = facets.literals();
      return isAtom && literals ? literals.some(isValue) : typesOf(facets).includes(type);
    });
  }

  private allowing(type: JsonType): Facets[] {
    return this.branches.filter((facets) => facets.types().includes(type));
  }

  private part(options: ReadonlyArray<readonly unknown[]>): Declared {
    return new Declared(this.root, options);
  }
}
