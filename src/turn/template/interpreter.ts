import { Environment, Interpreter } from '@huggingface/jinja';
import { FILTERS } from './filters.js';
import { LoopMembers } from './loop.js';
import { memberOf } from './members.js';
import { COMPARISONS, TESTS } from './operators.js';
import type { SyntaxNode } from './syntax.js';
import {
  ArrayValue,
  BooleanValue,
  checkLength,
  htmlEscaped,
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
  constructor(environment: Environment);
  run(program: unknown): Value;
  evaluate(node: SyntaxNode | undefined, scope: Environment): Value;
  evaluateArguments(args: SyntaxNode[], scope: Environment): [Value[], Map<string, Value>];
  evaluateBlock(nodes: SyntaxNode[], scope: Environment): Value;
  renderBlock(nodes: SyntaxNode[], scope: Environment): string;
  renderIf(node: SyntaxNode, scope: Environment): string;
  renderFor(node: SyntaxNode, scope: Environment): string;
  bindLoopVariable(variable: SyntaxNode, item: Value, scope: Environment): void;
  applyFilter(operand: Value, filter: SyntaxNode, scope: Environment): Value;
}

const SILENT_STATEMENTS = new Set(['Set', 'Comment', 'Macro']);
/** The library applies these to strings alone, and Jinja2 to the text of any value. */
const TEXT_FILTERS = new Set(['upper', 'lower', 'replace', 'capitalize', 'title']);

const constant = (value: Value): SyntaxNode => ({ type: 'Constant', value });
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

/**
 * Makes the library run a template as Python's Jinja does, bounds its work, and marks the place in the output at
 * which a loop comes to each message.
 */
export class ChatInterpreter extends (Interpreter as unknown as typeof OpenInterpreter) {
  private blockDepth = 0;
  /** Set from a `break` or `continue` up to its loop. The library throws there, and loses the text of that pass. */
  private jump: string | undefined;

  constructor(
    environment: Environment,
    private readonly marks: Map<Value, string>,
    private readonly spend: (steps: number) => void,
  ) {
    super(environment);
  }

  override evaluate(node: SyntaxNode | undefined, scope: Environment): Value {
    switch (node?.type) {
      case 'Constant':
        return node.value as Value;
      case 'BinaryExpression':
        return this.binary(node, scope);
      case 'MemberExpression':
        return this.member(node, scope);
      case 'TestExpression': {
        const passes = this.test(node.test?.value as string, this.evaluate(node.operand, scope), [], scope);
        return new BooleanValue(passes !== node.negate);
      }
      case 'ObjectLiteral': {
        // The library takes only strings for keys.
        const pairs = [...(node.value as Map<SyntaxNode, SyntaxNode>)];
        return new ObjectValue(
          new Map(pairs.map(([k, v]) => [this.evaluate(k, scope).value, this.evaluate(v, scope)])),
        );
      }
      default:
        return super.evaluate(node, scope);
    }
  }

  override evaluateBlock(nodes: SyntaxNode[], scope: Environment): Value {
    this.blockDepth++;
    try {
      return super.evaluateBlock(nodes, scope);
    } finally {
      this.blockDepth--;
    }
  }

  override renderBlock(nodes: SyntaxNode[], scope: Environment): string {
    this.spend(1);
    let text = '';
    for (const node of nodes) {
      if (node.type === 'If') text += this.renderIf(node, scope);
      else if (node.type === 'Break' || node.type === 'Continue') this.jump = node.type;
      else if (SILENT_STATEMENTS.has(node.type)) this.evaluate(node, scope);
      else text += pythonString(this.evaluate(node, scope));
      if (this.jump) break;
    }
    checkLength(text.length);
    return text;
  }

  /** Each pass starts with an empty scope. In the library, what one pass sets is still there in the next. */
  override renderFor(node: SyntaxNode, scope: Environment): string {
    const { iterable, loopvar, body, defaultBlock } = node as Required<SyntaxNode>;
    const inner = new Environment(scope);
    const variables = inner.variables as Map<string, Value>;
    const scopeOf = (item: Value): Environment => {
      const parts = loopvar.type === 'TupleLiteral' ? itemsOf(item) : undefined;
      if (parts && parts.length !== (loopvar.value as SyntaxNode[]).length) {
        throw new Error('it unpacks an item into the wrong number of names');
      }
      variables.clear();
      this.bindLoopVariable(loopvar, parts ? new ArrayValue(parts) : item, inner);
      return inner;
    };
    const condition = iterable.type === 'SelectExpression' ? iterable.test : undefined;
    const candidates = itemsOf(this.evaluate(condition ? iterable.lhs : iterable, scope));
    const items = candidates.filter((item) => !condition || isTrue(this.evaluate(condition, scopeOf(item))));
    if (items.length === 0) return this.renderBlock(defaultBlock, new Environment(scope));
    let text = '';
    const members = new LoopMembers(items);
    const loop = new ObjectValue(members);
    for (const item of items) {
      members.at++;
      scopeOf(item);
      variables.set('loop', loop);
      const pass = this.renderBlock(body, inner);
      // The output of a macro or a set block is a value that the template may test or trim, so it gets no marks.
      text += pass && this.blockDepth === 1 ? (this.marks.get(item) ?? '') + pass : pass;
      const { jump } = this;
      this.jump = undefined;
      if (jump === 'Break') break;
    }
    return text;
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

  private test(name: string, operand: Value, [argument = UNDEFINED]: Value[], scope: Environment): boolean {
    const test = TESTS.get(name) ?? (scope.tests.get(name) as ((operand: unknown) => boolean) | undefined);
    if (!test) throw new Error(`Unknown test: ${name}`);
    return test(operand, argument);
  }

  private binary(node: SyntaxNode, scope: Environment): Value {
    const operator = node.operator?.value ?? '';
    if (operator === 'and' || operator === 'or') return super.evaluate(node, scope);
    const [left, right] = [this.evaluate(node.left, scope), this.evaluate(node.right, scope)];
    const [a, b] = [left.value, right.value];
    const comparison = COMPARISONS.get(operator);
    if (comparison) return new BooleanValue(comparison(left, right));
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

  private member(node: SyntaxNode, scope: Environment): Value {
    const property = node.property as SyntaxNode;
    if (property.type === 'SliceExpression') return super.evaluate(node, scope);
    const object = this.evaluate(node.object, scope);
    const isName = !node.computed && property.type === 'Identifier';
    const key = isName ? new StringValue(property.value as string) : this.evaluate(property, scope);
    return memberOf(object, key, !isName);
  }
}
