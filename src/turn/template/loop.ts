import { BooleanValue, IntegerValue, pythonFunction, UNDEFINED, type Value } from './values.js';

const MEMBERS = new Map<unknown, (at: number, items: Value[]) => Value | undefined>([
  ['index', (at) => new IntegerValue(at + 1)],
  ['index0', (at) => new IntegerValue(at)],
  ['revindex', (at, items) => new IntegerValue(items.length - at)],
  ['revindex0', (at, items) => new IntegerValue(items.length - at - 1)],
  ['length', (_, items) => new IntegerValue(items.length)],
  ['first', (at) => new BooleanValue(at === 0)],
  ['last', (at, items) => new BooleanValue(at === items.length - 1)],
  ['previtem', (at, items) => items[at - 1]],
  ['nextitem', (at, items) => items[at + 1]],
  ['cycle', (at) => pythonFunction(({ args }) => args[at % args.length] ?? UNDEFINED)],
]);

/** The members of `loop`. Each is made when it is read, because some templates loop over all messages for each one. */
export class LoopMembers extends Map<unknown, Value> {
  at = -1;

  constructor(private readonly items: Value[]) {
    super();
  }

  override get size(): number {
    return MEMBERS.size;
  }

  override get(name: unknown): Value | undefined {
    return MEMBERS.get(name)?.(this.at, this.items);
  }
}
