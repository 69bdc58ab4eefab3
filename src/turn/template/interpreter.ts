import { Environment } from '@huggingface/jinja';
import { type Compiled, ExpressionInterpreter } from './expressions.js';
import { LoopMembers } from './loop.js';
import { changesLists, type Scan, scanOf, variablesIn, withoutComments } from './scans.js';
import type { SyntaxNode } from './syntax.js';
import { ArrayValue, checkLength, itemsOf, ObjectValue, pythonString, type Value } from './values.js';

const variablesOf = (scope: Environment): Map<string, Value> => scope.variables as Map<string, Value>;

/**
 * Runs one template's statements as Python's Jinja does, bounds their work, and marks the place in the output at
 * which a loop comes to each message.
 */
export class ChatInterpreter extends ExpressionInterpreter {
  private readonly blocks = new WeakMap<SyntaxNode[], Compiled<string>>();
  /** False if the template may change a list. */
  private readonly keepsLists: boolean;
  /** For each loop that remembers them, the messages of this render for which a pass does nothing. */
  private readonly idleMessages: Set<Value>[] = [];
  private marks = new Map<Value, string>();
  private steps = 0;
  private maxSteps = 0;
  private blockDepth = 0;
  /** Set from a `break` or `continue` up to its loop. The library throws there, and loses the text of that pass. */
  private jump: string | undefined;

  constructor(private readonly program: SyntaxNode) {
    super();
    this.keepsLists = !changesLists(program);
  }

  render(globals: Environment, marks: Map<Value, string>, maxSteps: number): string {
    [this.marks, this.steps, this.maxSteps, this.jump] = [marks, 0, maxSteps, undefined];
    try {
      return this.evaluate(this.program, globals).value as string;
    } finally {
      this.marks = new Map();
      for (const messages of this.idleMessages) messages.clear();
    }
  }

  spend(steps: number): void {
    this.steps += steps;
    if (this.steps > this.maxSteps) throw new Error('it does not finish');
  }

  override evaluateBlock(nodes: SyntaxNode[], scope: Environment): Value {
    this.spend(1);
    this.blockDepth++;
    try {
      return super.evaluateBlock(nodes, scope);
    } finally {
      this.blockDepth--;
    }
  }

  override renderBlock(nodes: SyntaxNode[], scope: Environment): string {
    let compiled = this.blocks.get(nodes);
    if (!compiled) {
      compiled = this.block(nodes);
      this.blocks.set(nodes, compiled);
    }
    return compiled(scope);
  }

  private block(nodes: SyntaxNode[]): Compiled<string> {
    const statements = withoutComments(nodes).map((node) => this.statement(node));
    if (statements.length < 2) return statements[0] ?? (() => '');
    return (scope) => {
      let text = '';
      for (const statement of statements) {
        text += statement(scope);
        if (this.jump) break;
      }
      checkLength(text.length);
      return text;
    };
  }

  private statement(given: SyntaxNode): Compiled<string> {
    const node = given as Required<SyntaxNode>;
    switch (node.type) {
      case 'If': {
        const [holds, body, alternate] = [this.condition(node.test), this.block(node.body), this.block(node.alternate)];
        return (scope) => (holds(scope) ? body(scope) : alternate(scope));
      }
      case 'For':
        return this.loop(node);
      case 'Break':
      case 'Continue':
        return () => {
          this.jump = node.type;
          return '';
        };
      case 'Set':
      case 'Macro': {
        const run = this.namespaceAssignment(node) ?? this.expression(node);
        return (scope) => {
          run(scope);
          return '';
        };
      }
      default: {
        const value = this.expression(node);
        return (scope) => pythonString(value(scope));
      }
    }
  }

  /** `set ns.name = value`, which is how a loop keeps anything. Undefined for any other statement. */
  private namespaceAssignment({ assignee, value }: SyntaxNode): Compiled<void> | undefined {
    if (!value || !assignee?.object || assignee.property?.type !== 'Identifier') return undefined;
    const name = assignee.property.value as string;
    const [source, target] = [this.expression(value as SyntaxNode), this.expression(assignee.object)];
    return (scope) => {
      const assigned = source(scope);
      const namespace = target(scope);
      if (namespace.type !== 'NamespaceValue') throw new Error('cannot assign attribute on non-namespace object');
      (namespace.value as Map<string, Value>).set(name, assigned);
    };
  }

  /** Each pass starts with an empty scope. In the library, what one pass sets is still there in the next. */
  private loop(node: Required<SyntaxNode>): Compiled<string> {
    const { iterable, loopvar, body, defaultBlock } = node;
    const isFiltered = iterable.type === 'SelectExpression';
    const candidates = this.expression(isFiltered ? (iterable.lhs as SyntaxNode) : iterable);
    const holds = isFiltered ? this.condition(iterable.test as SyntaxNode) : undefined;
    const [bind, renderElse] = [this.binder(loopvar), this.block(defaultBlock)];
    const scan = scanOf(node);
    const renderPass = scan ? this.scanPass(scan) : this.block(body);
    const readsLoop = variablesIn(body).includes('loop');
    const idleMessages = scan?.reads === 'item' && this.keepsLists ? new Set<Value>() : undefined;
    if (idleMessages) this.idleMessages.push(idleMessages);
    return (scope) => {
      const inner = new Environment(scope);
      const variables = variablesOf(inner);
      variables.delete('namespace');
      const all = itemsOf(candidates(scope));
      const items = holds ? all.filter((item) => holds(bind(item, inner))) : this.keepsLists ? all : all.slice();
      if (items.length === 0) return renderElse(new Environment(scope));
      this.spend(items.length);
      let text = '';
      const members = readsLoop ? new LoopMembers(items) : undefined;
      const loop = members && new ObjectValue(members);
      for (let at = 0; at < items.length; at++) {
        const item = items[at] as Value;
        if (idleMessages?.has(item)) continue;
        bind(item, inner);
        if (members) members.at = at;
        if (loop) variables.set('loop', loop);
        const ownCount = variables.size;
        const pass = renderPass(inner);
        if (pass === undefined) {
          if (scan?.reads === 'surroundings') break;
          if (this.marks.has(item)) idleMessages?.add(item);
          continue;
        }
        // Clearing costs more than a short pass, and the next one overwrites the loop's own names anyway.
        if (variables.size > ownCount) variables.clear();
        // The output of a macro or a set block is a value that the template may test or trim, so it gets no marks.
        if (pass) text += this.blockDepth === 1 ? (this.marks.get(item) ?? '') + pass : pass;
        const { jump } = this;
        this.jump = undefined;
        if (jump === 'Break') break;
      }
      checkLength(text.length);
      return text;
    };
  }

  /** Gives undefined for a pass that did nothing. */
  private scanPass({ branch, idleWhen }: Scan): Compiled<string | undefined> {
    const [holds, work] = [this.condition(branch.test), this.block(idleWhen ? branch.alternate : branch.body)];
    return (scope) => (holds(scope) === idleWhen ? undefined : work(scope));
  }

  private binder(loopvar: SyntaxNode): (item: Value, scope: Environment) => Environment {
    return (item, scope) => {
      const parts = loopvar.type === 'TupleLiteral' ? itemsOf(item) : undefined;
      if (parts && parts.length !== (loopvar.value as SyntaxNode[]).length) {
        throw new Error('it unpacks an item into the wrong number of names');
      }
      this.bindLoopVariable(loopvar, parts ? new ArrayValue(parts) : item, scope);
      return scope;
    };
  }
}
