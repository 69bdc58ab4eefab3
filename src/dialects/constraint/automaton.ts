/** Regular languages with intersection and complement, made into a deterministic automaton by derivatives. */

/** Sorted ranges of code points that do not touch. */
export type Ranges = ReadonlyArray<readonly [number, number]>;

export type Term = { id: number; nullable: boolean } & (
  | { kind: 'set'; ranges: Ranges }
  | { kind: 'chain'; head: Term; tail: Term }
  | { kind: 'any' | 'all'; terms: Term[] }
  | { kind: 'not'; term: Term }
  | { kind: 'repeat'; term: Term; min: number; max: number }
);

type Shape<T = Term> = T extends Term ? Omit<T, 'id'> : never;

/** State 0 is the start. Every state leads to one that accepts. */
export type Automaton = Array<{ accepts: boolean; edges: Array<{ ranges: Ranges; to: number }> }>;

export class TooComplex extends Error {}

const maxTerms = 20_000;
const maxStates = 1000;

export function contains(ranges: Ranges, codePoint: number): boolean {
  return ranges.some(([low, high]) => low <= codePoint && codePoint <= high);
}

/** Equal terms are one object, which is what makes the number of derivatives finite. */
export class Terms {
  private readonly terms = new Map<string, Term>();
  private readonly derivatives = new Map<string, Term>();
  readonly nothing = this.set([]);
  readonly empty = this.intern('empty', { kind: 'repeat', term: this.nothing, min: 0, max: 0, nullable: true });
  readonly anything = this.intern(`!${this.nothing.id}`, { kind: 'not', term: this.nothing, nullable: true });

  /** `step` is called for each derivative that is taken, and may throw to end the work. */
  constructor(private readonly step: () => void) {}

  set(ranges: Ranges): Term {
    return this.intern(`[${ranges.join(' ')}`, { kind: 'set', ranges, nullable: false });
  }

  chain(head: Term, tail: Term): Term {
    if (head === this.nothing || tail === this.empty) return head;
    if (tail === this.nothing || head === this.empty) return tail;
    if (head.kind === 'chain') return this.chain(head.head, this.chain(head.tail, tail));
    return this.intern(`${head.id}.${tail.id}`, {
      kind: 'chain',
      head,
      tail,
      nullable: head.nullable && tail.nullable,
    });
  }

  any(terms: readonly Term[]): Term {
    return this.combine('any', terms, this.nothing, this.anything);
  }

  all(terms: readonly Term[]): Term {
    return this.combine('all', terms, this.anything, this.nothing);
  }

  not(term: Term): Term {
    return term.kind === 'not'
      ? term.term
      : this.intern(`!${term.id}`, { kind: 'not', term, nullable: !term.nullable });
  }

  repeat(term: Term, least: number, max: number): Term {
    const min = term.nullable ? 0 : least;
    if (min > max) return this.nothing;
    if (max === 0) return this.empty;
    return this.intern(`${term.id}{${min},${max}`, { kind: 'repeat', term, min, max, nullable: min === 0 });
  }

  /** The automaton of those strings of a term that use this alphabet alone. It has no states if there are none. */
  automaton(start: Term, alphabet: Ranges): Automaton {
    const intervals = this.intervals(alphabet);
    const numbers = new Map([[start, 0]]);
    const states: Automaton = [];
    for (const term of numbers.keys()) {
      const edges = new Map<number, Array<[number, number]>>();
      for (const [low, high] of intervals) {
        const next = this.derive(term, low);
        if (next === this.nothing) continue;
        const to = numbers.get(next) ?? numbers.size;
        numbers.set(next, to);
        const ranges = edges.get(to) ?? [];
        const last = ranges.at(-1);
        if (last?.[1] === low - 1) last[1] = high;
        else ranges.push([low, high]);
        edges.set(to, ranges);
      }
      if (numbers.size > maxStates) throw new TooComplex();
      states.push({ accepts: term.nullable, edges: [...edges].map(([to, ranges]) => ({ ranges, to })) });
    }
    return withoutDeadEnds(states);
  }

  /** Cuts the alphabet into runs whose characters no set tells apart. */
  private intervals(alphabet: Ranges): Ranges {
    const sets = [...this.terms.values()].flatMap((term) => (term.kind === 'set' ? term.ranges : []));
    const cuts = [...new Set([...alphabet, ...sets].flatMap(([low, high]) => [low, high + 1]))].sort((a, b) => a - b);
    return cuts.flatMap((low, index) =>
      contains(alphabet, low) ? [[low, (cuts[index + 1] as number) - 1] as const] : [],
    );
  }

  /** What may follow this character. */
  private derive(term: Term, codePoint: number): Term {
    const key = `${term.id} ${codePoint}`;
    const derivative = this.derivatives.get(key) ?? this.deriveAnew(term, codePoint);
    this.derivatives.set(key, derivative);
    this.step();
    return derivative;
  }

  private deriveAnew(term: Term, codePoint: number): Term {
    switch (term.kind) {
      case 'set':
        return contains(term.ranges, codePoint) ? this.empty : this.nothing;
      case 'chain': {
        const inHead = this.chain(this.derive(term.head, codePoint), term.tail);
        return term.head.nullable ? this.any([inHead, this.derive(term.tail, codePoint)]) : inHead;
      }
      case 'any':
      case 'all':
        return this[term.kind](term.terms.map((member) => this.derive(member, codePoint)));
      case 'not':
        return this.not(this.derive(term.term, codePoint));
      case 'repeat':
        if (term.max === 0) return this.nothing;
        return this.chain(
          this.derive(term.term, codePoint),
          this.repeat(term.term, Math.max(term.min - 1, 0), term.max - 1),
        );
    }
  }

  private combine(kind: 'any' | 'all', members: readonly Term[], neutral: Term, absorbing: Term): Term {
    const flat = new Set(members.flatMap((term) => (term.kind === kind ? term.terms : [term])));
    flat.delete(neutral);
    if (flat.has(absorbing)) return absorbing;
    const terms = [...flat].sort((a, b) => a.id - b.id);
    if (terms.length < 2) return terms[0] ?? neutral;
    const nullable = kind === 'any' ? terms.some((term) => term.nullable) : terms.every((term) => term.nullable);
    return this.intern(`${kind} ${terms.map(({ id }) => id)}`, { kind, terms, nullable });
  }

  private intern(key: string, shape: Shape): Term {
    const term = this.terms.get(key) ?? { ...shape, id: this.terms.size };
    if (this.terms.set(key, term).size > maxTerms) throw new TooComplex();
    return term;
  }
}

/** The same, for the strings of `min` to `max` characters. A state is then an old one with a count. */
export function withLengths(automaton: Automaton, min: number, max: number): Automaton {
  if (automaton.length === 0) return automaton;
  const lastCount = Number.isFinite(max) ? max : min;
  const pairs = [{ state: 0, count: 0 }];
  const numbers = new Map([['0 0', 0]]);
  const numberOf = (state: number, count: number): number => {
    const number = numbers.get(`${state} ${count}`) ?? pairs.push({ state, count }) - 1;
    numbers.set(`${state} ${count}`, number);
    return number;
  };
  const states: Automaton = [];
  for (const { state, count } of pairs) {
    const { accepts, edges } = automaton[state] as Automaton[number];
    const next = Math.min(count + 1, lastCount);
    states.push({
      accepts: accepts && min <= count && count <= max,
      edges: count < max ? edges.map(({ ranges, to }) => ({ ranges, to: numberOf(to, next) })) : [],
    });
    if (pairs.length > maxStates) throw new TooComplex();
  }
  return withoutDeadEnds(states);
}

function withoutDeadEnds(states: Automaton): Automaton {
  const live = new Set<number>();
  for (let known = -1; known < live.size; ) {
    known = live.size;
    for (const [index, { accepts, edges }] of [...states.entries()].reverse()) {
      if (accepts || edges.some(({ to }) => live.has(to))) live.add(index);
    }
  }
  const numbers = new Map([...live].sort((a, b) => a - b).map((index, number) => [index, number]));
  return states
    .filter((_state, index) => live.has(index))
    .map(({ accepts, edges }) => ({
      accepts,
      edges: edges
        .filter(({ to }) => live.has(to))
        .map(({ ranges, to }) => ({ ranges, to: numbers.get(to) as number })),
    }));
}
