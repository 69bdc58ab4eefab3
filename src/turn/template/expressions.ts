import { type Environment, Interpreter } from '@huggingface/jinja';
import { FILTERS } from './filters.js';
import { memberOf, memberReader } from './members.js';
import { COMPARISONS, TESTS } from './operators.js';
import type { SyntaxNode } from './syntax.js';
import {
  ArrayValue,
  BooleanValue,
  checkLength,
  htmlEscaped,
  IntegerValue,
  isTrue,
  itemsOf,
  mappingOf,
  markup,
  ObjectValue,
  pythonFormat,
  pythonString,
  StringValue,
  UNDEFINED,
  type Value,
} from './values.js';

/** The library calls most of these private, so package.json pins its version. */
declare class OpenInterpreter {
  evaluate(node: SyntaxNode | undefined, scope: Environment): Value;
  evaluateArguments(args: SyntaxNode[], scope: Environment): [Value[], Map<string, Value>];
  evaluateBlock(nodes: SyntaxNode[], scope: Environment): Value;
  renderBlock(nodes: SyntaxNode[], scope: Environment): string;
  bindLoopVariable(variable: SyntaxNode, item: Value, scope: Environment): void;
  applyFilter(operand: Value, filter: SyntaxNode, scope: Environment): Value;
}

/** A syntax node as a function. */
export type Compiled<Result> = (scope: Environment) => Result;

/** The library applies these to strings alone, and Jinja2 to the text of any value. */
const TEXT_FILTERS = new Set(['upper', 'lower', 'replace', 'capitalize', 'title']);

const constant = (value: Value): SyntaxNode => ({ type: 'Constant', value });
const isBound = ({ type }: Value): boolean => type === 'IntegerValue' || type === 'UndefinedValue';
const isContainer = (value: Value): boolean => Array.isArray(value.value) || mappingOf(value) !== undefined;

function repeated({ value }: Value, times: number): Value {
  const count = Math.max(0, times);
  if (typeof value === 'string') {
    checkLength(value.length * count);
    return new StringValue(value.repeat(count));
  }
  const items = value as Value[];
  checkLength(32 * items.length * count);
  return new ArrayValue(Array.from({ length: items.length * count }, (_, at) => items[at % items.length] as Value));
}

function lookUp(name: string, innermost: Environment): Value {
  for (let scope: Environment | undefined = innermost; scope; scope = scope.parent) {
    const value = scope.variables.get(name);
    if (value) return value as Value;
  }
  return UNDEFINED;
}

/**
 * Makes the library evaluate expressions as Python's Jinja does. Many templates look through all messages for each
 * message, so a node is turned into a function once, and not examined again in each of millions of passes.
 */
export class ExpressionInterpreter extends (Interpreter as unknown as typeof OpenInterpreter) {
  private readonly expressions = new WeakMap<SyntaxNode, Compiled<Value>>();

  /** The library comes back here for the parts of the nodes that are left to it. */
  override evaluate(node: SyntaxNode | undefined, scope: Environment): Value {
    if (!node) return UNDEFINED;
    if (node.type === 'Constant') return node.value as Value;
    let compiled = this.expressions.get(node);
    if (!compiled) {
      compiled = this.expression(node);
      this.expressions.set(node, compiled);
    }
    return compiled(scope);
  }

  override applyFilter(operand: Value, filter: SyntaxNode, scope: Environment): Value {
    const name = (filter.callee ?? filter).value as string;
    const own = FILTERS.get(name);
    if (!own && !name.startsWith('is ')) {
      return super.applyFilter(
        TEXT_FILTERS.has(name) ? new StringValue(pythonString(operand)) : operand,
        filter,
        scope,
      );
    }
    const [args, named] = this.evaluateArguments(filter.args ?? [], scope);
    const test = (which: string, value: Value, rest: Value[]): boolean => this.test(which, value, rest, scope);
    if (!own) return new BooleanValue(test(name.replace(/.* /, ''), operand, args) !== name.startsWith('is not '));
    const applyNamed = (which: string, value: Value, rest: Value[]): Value => {
      const callee = { type: 'Identifier', value: which };
      const call = { type: 'CallExpression', callee, args: rest.map(constant) };
      return this.applyFilter(value, rest.length > 0 ? call : callee, scope);
    };
    return own(operand, { args, named, test, filter: applyNamed });
  }

  protected expression(given: SyntaxNode): Compiled<Value> {
    const node = given as Required<SyntaxNode>;
    switch (node.type) {
      case 'Identifier':
        return (scope) => lookUp(node.value as string, scope);
      case 'StringLiteral':
      case 'IntegerLiteral': {
        const value =
          node.type === 'StringLiteral'
            ? new StringValue(node.value as string)
            : new IntegerValue(node.value as number);
        return () => value;
      }
      case 'BinaryExpression':
        return this.binary(node);
      case 'MemberExpression':
        return node.property.type === 'SliceExpression' ? this.slice(node) : this.member(node);
      case 'TestExpression':
        return (scope) => {
          const passes = this.test(node.test.value as string, this.evaluate(node.operand, scope), [], scope);
          return new BooleanValue(passes !== node.negate);
        };
      case 'ObjectLiteral': {
        // The library takes only strings for keys.
        const pairs = [...(node.value as Map<SyntaxNode, SyntaxNode>)];
        return (scope) =>
          new ObjectValue(new Map(pairs.map(([k, v]) => [this.evaluate(k, scope).value, this.evaluate(v, scope)])));
      }
    }
    return (scope) => super.evaluate(node, scope);
  }

  /** Whether an expression is true, without making the values of its `not`, `and`, `or` and comparisons. */
  protected condition(given: SyntaxNode): Compiled<boolean> {
    const node = given as Required<SyntaxNode>;
    const operator = given.operator?.value ?? '';
    if (operator === 'not') {
      const holds = this.condition(node.argument);
      return (scope) => !holds(scope);
    }
    if (operator === 'and' || operator === 'or') {
      const [left, right] = [this.condition(node.left), this.condition(node.right)];
      return operator === 'and' ? (scope) => left(scope) && right(scope) : (scope) => left(scope) || right(scope);
    }
    const comparison = COMPARISONS.get(operator);
    if (comparison) {
      const [left, right] = [this.expression(node.left), this.expression(node.right)];
      return (scope) => comparison(left(scope), right(scope));
    }
    const value = this.expression(node);
    return (scope) => isTrue(value(scope));
  }

  private test(name: string, operand: Value, [argument = UNDEFINED]: Value[], scope: Environment): boolean {
    const test = TESTS.get(name) ?? (scope.tests.get(name) as ((operand: unknown) => boolean) | undefined);
    if (!test) throw new Error(`Unknown test: ${name}`);
    return test(operand, argument);
  }

  private member({ object, property, computed }: Required<SyntaxNode>): Compiled<Value> {
    const owner = this.expression(object);
    const isName = !computed && property.type === 'Identifier';
    if (isName || property.type === 'StringLiteral') {
      const read = memberReader(property.value as string, !isName);
      return (scope) => read(owner(scope));
    }
    const key = this.expression(property);
    return (scope) => memberOf(owner(scope), key(scope), true);
  }

  /** The library copies a list item by item. */
  private slice(node: Required<SyntaxNode>): Compiled<Value> {
    const { start, stop, step } = node.property;
    if (step) return (scope) => super.evaluate(node, scope);
    return (scope) => {
      const [whole, from, to] = [node.object, start, stop].map((part) => this.evaluate(part, scope)) as [
        Value,
        Value,
        Value,
      ];
      if (Array.isArray(whole.value) && [from, to].every(isBound)) {
        return new ArrayValue(whole.value.slice(from.value as number, to.value as number));
      }
      const property = { ...node.property, start: constant(from), stop: constant(to) };
      return super.evaluate({ ...node, object: constant(whole), property }, scope);
    };
  }

  private binary(node: Required<SyntaxNode>): Compiled<Value> {
    const operator = node.operator.value;
    if (operator === 'and' || operator === 'or') return (scope) => super.evaluate(node, scope);
    if (COMPARISONS.has(operator)) {
      const holds = this.condition(node);
      return (scope) => new BooleanValue(holds(scope));
    }
    const [left, right] = [this.expression(node.left), this.expression(node.right)];
    return (scope) => this.calculate(node, left(scope), right(scope), scope);
  }

  private calculate(node: Required<SyntaxNode>, left: Value, right: Value, scope: Environment): Value {
    const operator = node.operator.value;
    const a = left.value;
    const b = right.value;
    if (operator === '+' && left instanceof IntegerValue && right instanceof IntegerValue) {
      return new IntegerValue((a as number) + (b as number));
    }
    if (operator === '~' || (operator === '+' && typeof a === 'string' && typeof b === 'string')) {
      const isMarkup = operator === '+' && (left.isMarkup || right.isMarkup);
      const text = isMarkup ? htmlEscaped(left) + htmlEscaped(right) : pythonString(left) + pythonString(right);
      checkLength(text.length);
      return isMarkup ? markup(text) : new StringValue(text);
    }
    if (operator === '+' && Array.isArray(a) && Array.isArray(b)) checkLength(32 * (a.length + b.length));
    // The library would write "[object Map]" into the prompt.
    else if (operator === '+' && (isContainer(left) || isContainer(right))) {
      throw new Error(`it adds ${right.type} to ${left.type}`);
    }
    if (operator === '*' && typeof b === 'number' && (typeof a === 'string' || Array.isArray(a)))
      return repeated(left, b);
    if (operator === '*' && typeof a === 'number' && (typeof b === 'string' || Array.isArray(b)))
      return repeated(right, a);
    if (operator === '%' && typeof a === 'string') {
      return new StringValue(pythonFormat(a, right.type === 'TupleValue' ? itemsOf(right) : [right]));
    }
    return super.evaluate(
      { type: node.type, operator: node.operator, left: constant(left), right: constant(right) },
      scope,
    );
  }
}
