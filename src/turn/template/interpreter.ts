import { type Environment, Interpreter } from '@huggingface/jinja';
import {
  ArrayValue,
  BooleanValue,
  FunctionValue,
  pythonJson,
  pythonString,
  pythonStrip,
  StringValue,
  type Value,
} from './values.js';

/** The fields of the library's syntax nodes that are read here. */
export interface SyntaxNode {
  type: string;
  value?: unknown;
  operator?: { value: string };
  left?: SyntaxNode;
  right?: SyntaxNode;
  object?: SyntaxNode;
  property?: SyntaxNode;
  computed?: boolean;
  callee?: SyntaxNode;
  args?: SyntaxNode[];
  operand?: SyntaxNode;
  test?: SyntaxNode;
  negate?: boolean;
  iterable?: SyntaxNode;
}

/** The library calls most of these private. The template tests fail if a new version changes them. */
declare class OpenInterpreter {
  constructor(environment: Environment);
  run(program: unknown): Value;
  evaluate(node: SyntaxNode | undefined, scope: Environment): Value;
  evaluateArguments(args: SyntaxNode[], scope: Environment): [Value[], Map<string, Value>];
  evaluateBlock(nodes: SyntaxNode[], scope: Environment): Value;
  renderBlock(nodes: SyntaxNode[], scope: Environment): string;
  renderFor(node: SyntaxNode, scope: Environment): string;
  bindLoopVariable(variable: SyntaxNode, item: Value, scope: Environment): void;
  applyFilter(operand: Value, filter: SyntaxNode, scope: Environment): Value;
}

const STATEMENTS = new Set(['StringLiteral', 'If', 'For', 'Set', 'Comment', 'Macro', 'Break', 'Continue']);
const STRIP_METHODS = new Set(['strip', 'lstrip', 'rstrip']);
const MAPPING_METHODS = new Set(['items', 'keys', 'values', 'get']);
const TEXT_FILTERS = new Set(['trim', 'upper', 'lower', 'replace']);
const SEQUENCE_FILTERS = new Set(['length', 'items', 'list', 'dictsort']);
/** Twice the default limit on a request's body. It stops a doubling loop before one allocation can kill the process. */
const MAX_VALUE_LENGTH = 2 ** 27;

const printedBlocks = new WeakMap<SyntaxNode[], SyntaxNode[]>();

function withPrintNodes(nodes: SyntaxNode[]): SyntaxNode[] {
  let printed = printedBlocks.get(nodes);
  if (!printed) {
    printed = nodes.map((node) => (STATEMENTS.has(node.type) ? node : { type: 'Print', operand: node }));
    printedBlocks.set(nodes, printed);
  }
  return printed;
}

const constant = (value: Value): SyntaxNode => ({ type: 'Constant', value });

function checkLength(length: number): void {
  if (length > MAX_VALUE_LENGTH) throw new Error(`it builds a value longer than ${MAX_VALUE_LENGTH} characters`);
}

/**
 * Makes the library print and test values as Python's Jinja does, bounds its work, and marks the place in the
 * output at which a loop comes to each message.
 */
export class ChatInterpreter extends (Interpreter as unknown as typeof OpenInterpreter) {
  private blockDepth = 0;
  private pendingMark: string | undefined;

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
      case 'Print':
        return new StringValue(pythonString(this.evaluate(node.operand, scope)));
      case 'BinaryExpression':
        return this.binary(node, scope);
      case 'MemberExpression':
        return this.member(node, scope);
      case 'CallExpression':
        return super.evaluate({ ...node, callee: this.callee(node.callee as SyntaxNode, scope) }, scope);
      case 'TestExpression':
        return node.test?.value === 'iterable' ? this.isIterable(node, scope) : super.evaluate(node, scope);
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

  override bindLoopVariable(variable: SyntaxNode, item: Value, scope: Environment): void {
    // The output of a macro or a set block is a value that the template may test or trim, so it gets no marks.
    this.pendingMark = this.blockDepth === 1 ? this.marks.get(item) : undefined;
    super.bindLoopVariable(variable, item, scope);
  }

  override renderBlock(nodes: SyntaxNode[], scope: Environment): string {
    this.spend(1);
    const mark = this.pendingMark;
    this.pendingMark = undefined;
    const text = super.renderBlock(withPrintNodes(nodes), scope);
    checkLength(text.length);
    return mark && text ? mark + text : text;
  }

  override renderFor(node: SyntaxNode, scope: Environment): string {
    if (node.iterable?.type === 'SelectExpression') return super.renderFor(node, scope);
    const items = this.evaluate(node.iterable, scope);
    const iterable = constant(items.type === 'UndefinedValue' ? new ArrayValue([]) : items);
    return super.renderFor({ ...node, iterable }, scope);
  }

  override applyFilter(operand: Value, filter: SyntaxNode, scope: Environment): Value {
    const name = (filter.callee ?? filter).value as string;
    if (name === 'tojson') return this.toJson(operand, filter.args ?? [], scope);
    if (name === 'string') return new StringValue(pythonString(operand));
    if (TEXT_FILTERS.has(name)) return super.applyFilter(new StringValue(pythonString(operand)), filter, scope);
    if (operand.type === 'UndefinedValue' && SEQUENCE_FILTERS.has(name)) {
      return name === 'length' ? super.applyFilter(new ArrayValue([]), filter, scope) : new ArrayValue([]);
    }
    if (name === 'join' && Array.isArray(operand.value)) {
      const texts = operand.value.map((item) => new StringValue(pythonString(item)));
      return super.applyFilter(new ArrayValue(texts), filter, scope);
    }
    return super.applyFilter(operand, filter, scope);
  }

  private toJson(operand: Value, args: SyntaxNode[], scope: Environment): Value {
    const [, named] = this.evaluateArguments(args, scope);
    const indent = named.get('indent')?.value;
    const separators = named.get('separators')?.value;
    const text = pythonJson(operand, {
      indent: typeof indent === 'number' ? indent : undefined,
      separators: Array.isArray(separators) ? [separators[0].value, separators[1].value] : undefined,
      sortKeys: named.get('sort_keys')?.value === true,
      ensureAscii: named.get('ensure_ascii')?.value === true,
    });
    return new StringValue(text);
  }

  private binary(node: SyntaxNode, scope: Environment): Value {
    const operator = node.operator?.value;
    if (operator === 'and' || operator === 'or') return super.evaluate(node, scope);
    const [left, right] = [this.evaluate(node.left, scope), this.evaluate(node.right, scope)];
    if (operator === '~' || (operator === '+' && typeof left.value === 'string' && typeof right.value === 'string')) {
      const text = pythonString(left) + pythonString(right);
      checkLength(text.length);
      return new StringValue(text);
    }
    if (Array.isArray(left.value) && Array.isArray(right.value)) {
      if (operator === '==' || operator === '!=') {
        return new BooleanValue((pythonString(left) === pythonString(right)) === (operator === '=='));
      }
      checkLength(32 * (left.value.length + right.value.length));
    }
    return super.evaluate(
      { type: node.type, operator: node.operator, left: constant(left), right: constant(right) },
      scope,
    );
  }

  /** In Python a mapping's method beats its key, so `properties.items()` works on a schema that has an "items". */
  private callee(node: SyntaxNode, scope: Environment): SyntaxNode {
    const name = node.property?.value as string;
    if (node.type !== 'MemberExpression' || node.computed || !MAPPING_METHODS.has(name)) return node;
    const object: Value & { builtins?: Map<string, Value> } = this.evaluate(node.object, scope);
    const method = object.value instanceof Map ? object.builtins?.get(name) : undefined;
    return method ? constant(method) : { ...node, object: constant(object) };
  }

  /** The library's `strip` methods ignore their argument. */
  private member(node: SyntaxNode, scope: Environment): Value {
    const method = node.property?.value as string;
    if (node.computed || !STRIP_METHODS.has(method)) return super.evaluate(node, scope);
    const object = this.evaluate(node.object, scope);
    const builtIn = super.evaluate({ ...node, object: constant(object) }, scope);
    const text = object.value;
    if (typeof text !== 'string') return builtIn;
    return new FunctionValue(([characters]) =>
      typeof characters?.value === 'string'
        ? new StringValue(pythonStrip(method, text, characters.value))
        : (builtIn.value as () => Value)(),
    );
  }

  private isIterable(node: SyntaxNode, scope: Environment): Value {
    const { type, value } = this.evaluate(node.operand, scope);
    const iterable =
      type === 'UndefinedValue' || typeof value === 'string' || Array.isArray(value) || value instanceof Map;
    return new BooleanValue(iterable !== node.negate);
  }
}
