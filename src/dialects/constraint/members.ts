/** The orders in which an object's named members can come. Each comes at most once. */
import type { Notation } from './notation.js';
import type { Rules, Sequence } from './rules.js';

export interface Member {
  /** Of its key and value. */
  rule: string;
  required: boolean;
}

/** A free order needs a rule for each set of optional members that may have been written. */
const maxFreeMembers = 8;
/** Such rules in the whole grammar. */
const maxOrderStates = 4096;

/** A member, and the rule of all that follows it. */
type Step = [member: Member, rest: string];

/** Makes the rule of what follows a member: one of these steps, or the end of the object. */
type Continue = (steps: Step[], mayEnd: boolean) => string;

/** Optional members come anywhere, and the required ones keep their order. Gives the steps that can come first. */
function freeOrder(members: readonly Member[], next: Continue): Step[] {
  const required = members.filter((member) => member.required);
  const optional = members.filter((member) => !member.required);
  let steps: Step[] = [];
  // Indexed by the optional members that have been written, a bit for each. Built from the end of the object back.
  let afterRequired: string[] = [];
  for (let done = required.length; done >= 0; done--) {
    const rests: string[] = [];
    for (let written = 2 ** optional.length - 1; written >= 0; written--) {
      steps = optional.flatMap((member, bit): Step[] =>
        written & (1 << bit) ? [] : [[member, rests[written | (1 << bit)] as string]],
      );
      const due = required[done];
      if (due) steps.push([due, afterRequired[written] as string]);
      rests[written] = next(steps, !due);
    }
    afterRequired = rests;
  }
  return steps;
}

/** The rule of the members in the order of the list, from the first that is written to the end of the object. */
function listedOrder(rules: Rules, members: readonly Member[], separator: Sequence, closing: Sequence): string {
  let remaining = rules.add([]);
  let mayEnd = true;
  for (const { rule, required } of members.toReversed()) {
    const rest = rules.add([[...separator, remaining], ...(mayEnd ? [closing] : [])]);
    remaining = rules.add([[rule, rest], ...(required ? [] : [[remaining]])]);
    mayEnd &&= !required;
  }
  return remaining;
}

/**
 * An object with at least one of these members. A model that writes a later optional member first would lose the
 * earlier one in a fixed order, so the order is free wherever the grammar has room for it.
 */
export function membersSequence(rules: Rules, members: readonly Member[], notation: Notation): Sequence {
  const space = notation.space(rules);
  const opening = [...notation.brackets.open, ...space];
  const separator = [...notation.brackets.separator, ...space];
  const closing = [...space, ...notation.brackets.close];
  // Built in any case, so that a schema has the same size, and meets the same limit, in both orders.
  const listed = listedOrder(rules, members, separator, closing);
  const optional = members.filter(({ required }) => !required).length;
  const states = (members.length - optional + 1) * 2 ** optional;
  const fits = optional <= maxFreeMembers && rules.spent.orders + states <= maxOrderStates;
  if (optional === 0 || members.length === 1 || !fits) return [...opening, listed];

  rules.spent.orders += states;
  const { size } = rules;
  // These rules hold all the characters, so that XGrammar has no mask to compute for the many others.
  const end = rules.add([closing]);
  const later = new Map(members.map((member) => [member, rules.add([[...separator, member.rule]])]));
  const first = freeOrder(members, (steps, mayEnd) =>
    rules.add([...steps.map(([member, rest]) => [later.get(member) as string, rest]), ...(mayEnd ? [[end]] : [])]),
  );
  const start = rules.add(first.map(([{ rule }, rest]) => [rule, rest]));
  rules.size = size;
  return [...opening, start];
}
