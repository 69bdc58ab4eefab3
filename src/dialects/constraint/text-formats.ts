/** The formats of a reply that are no JSON: a regular expression, a list of choices, or a grammar. */
import type { ResponseFormat } from '../contract.js';
import { TooComplex } from './automaton.js';
import { GbnfError, gbnfRule } from './gbnf.js';
import { checkSyntax } from './pattern.js';
import type { Rules } from './rules.js';
import { anyLength, budgets, patternString, unquoted } from './strings.js';

export type TextFormat = ResponseFormat & { type: 'regex' | 'choice' | 'gbnf' };

export function isTextFormat(format: ResponseFormat | undefined): format is TextFormat {
  return format?.type === 'regex' || format?.type === 'choice' || format?.type === 'gbnf';
}

function ruleOf(rules: Rules, format: TextFormat, maxSize: number): string {
  switch (format.type) {
    case 'choice':
      return rules.oneOf(format.choices.map((choice) => rules.text(choice)));
    case 'gbnf':
      return gbnfRule(rules, format.grammar, maxSize);
    case 'regex':
      checkSyntax(format.pattern);
      return patternString(rules, unquoted, [`^(?:${format.pattern})$`], anyLength, budgets.full);
  }
}

/** Such a format is enforced in full or refused. */
export function textRule(
  rules: Rules,
  format: TextFormat,
  maxSize: number,
  refusal: (reason: string) => Error,
): string {
  try {
    const rule = ruleOf(rules, format, maxSize);
    if (rules.size > maxSize) throw refusal(`it is too large to compile (limit: ${maxSize} states)`);
    if (!rules.canMatch(rule)) throw refusal('no text that the model can write fits it');
    return rule;
  } catch (error) {
    if (error instanceof GbnfError || error instanceof SyntaxError) throw refusal(error.message);
    if (!(error instanceof TooComplex)) throw error;
    throw refusal(
      'the pattern has a backreference, a lookbehind, a word boundary or too many states, or matches nothing',
    );
  }
}
