/** A dialect is a framing, which sets reasoning apart from visible text, and a syntax for calls. */

import type { Notation } from './constraint/notation.js';
import type { Exit, Rules } from './constraint/rules.js';
import type { Dialect, ParserOptions, ToolDeclaration } from './contract.js';
import type { CallReader } from './parse/bodies.js';
import type { Input, MarkerOf, Reading } from './parse/input.js';
import type { Reply, ReplyStyle } from './parse/reply.js';

export type Tools = ReadonlyMap<string, ToolDeclaration>;

export interface CallPlan {
  rules: Rules;
  markerOf: MarkerOf;
  parallel: boolean;
  /** False where a list of calls may be empty. */
  forced: boolean;
  /** Each tool's name, with the rule of its arguments in this notation. */
  tools(notation: Notation): Array<{ name: string; arguments: string }>;
}

/** Names of grammar rules. */
export interface CallRules {
  /** All the calls of a reply, from the first tag on. */
  all: string;
  /** The same from within free text. */
  exits: Exit[];
  /** One call alone, for a framing that gives each a message addressed to its tool. */
  each?: Array<{ name: string; rule: string }>;
  /** Replaces free text with `exits`, for a syntax that has no tags. */
  textOrCalls?: string;
}

export interface CallSyntax {
  reader(tools: Tools, markerOf: MarkerOf, options: ParserOptions): CallReader;
  grammar(plan: CallPlan): CallRules;
}

export interface ReadContext {
  reply: Reply;
  markerOf: MarkerOf;
  preamble: string;
  calls: CallReader;
  /** The tools that a message's header can call. Undefined if calls have another syntax, or stay text. */
  addressable: Tools | undefined;
}

export interface TurnPlan {
  rules: Rules;
  markerOf: MarkerOf;
  preamble: string;
  parallel: boolean;
  /** The rule of a `response_format`. */
  format: string | undefined;
  /** Whether the reply may be free text. */
  free: boolean;
  calls: CallRules | undefined;
}

type TemplateHabits = Pick<Dialect, 'effortVariables' | 'reasoningEnd'> &
  Partial<Pick<Dialect, 'reasoningFields' | 'spliceStandIn' | 'spliceRemnants' | 'textBehindResult'>>;

export interface Framing extends TemplateHabits {
  name: string;
  /** The tag with which a preamble starts. */
  preambleTag?: string;
  style: ReplyStyle;
  /** Reads the whole output. */
  read(input: Input, context: ReadContext): Reading;
  /** The rule of the whole output. */
  grammar(plan: TurnPlan): string;
}

/** The rule of the last visible text of a turn. `exits` lead from free text to further messages. */
export function visibleRule({ rules, format, free, calls }: TurnPlan, exits: Exit[] = []): string {
  if (free) return calls?.textOrCalls ?? rules.freeText([...(calls?.exits ?? []), ...exits]);
  return rules.oneOf([format, calls?.each ? undefined : calls?.all]);
}

/** Whether a preamble leaves reasoning open, has closed it, or says nothing. */
export function reasoningState(preamble: string, open: string, close: string): 'open' | 'closed' | 'unset' {
  if (preamble.lastIndexOf(open) > preamble.lastIndexOf(close)) return 'open';
  return preamble.includes(close) ? 'closed' : 'unset';
}
