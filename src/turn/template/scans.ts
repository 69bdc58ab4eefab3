/** Finds the passes of a loop that do nothing. Jinja has no `break` by default, so templates search with an `if`. */
import type { SyntaxNode } from './syntax.js';

/** A loop whose body is one `if`, with an empty branch. */
export interface Scan {
  branch: Required<SyntaxNode>;
  /** The test's result that leads into the empty branch. */
  idleWhen: boolean;
  /**
   * What the test reads. With `surroundings` alone, an idle pass changes nothing, so all later ones are idle too.
   * With `item` alone, an item that was idle is so in every later run of the loop.
   */
  reads: 'surroundings' | 'item';
}

const CONSTANTS = ['true', 'false', 'none', 'True', 'False', 'None'];

/** All nodes but operators and the names of attributes and tests, and of filters without arguments. */
function nodesIn(tree: unknown, found: SyntaxNode[] = []): SyntaxNode[] {
  if (typeof tree !== 'object' || tree === null) return found;
  const node = tree as SyntaxNode;
  if (node.type) found.push(node);
  const name = node.type === 'TestExpression' ? node.test : node.computed === false ? node.property : node.filter;
  for (const part of tree instanceof Map ? tree : Object.values(tree)) {
    if (part === node.operator) continue;
    if (part !== name || name?.type !== 'Identifier') nodesIn(part, found);
  }
  return found;
}

export function variablesIn(tree: SyntaxNode | SyntaxNode[]): unknown[] {
  return nodesIn(tree).flatMap(({ type, value }) => (type === 'Identifier' ? [value] : []));
}

/** Only these methods can change a message. */
export function changesLists(program: SyntaxNode): boolean {
  return nodesIn(program).some(({ value, property }) =>
    ['append', 'pop'].includes((property?.value ?? value) as string),
  );
}

export const withoutComments = (nodes: SyntaxNode[]): SyntaxNode[] => nodes.filter(({ type }) => type !== 'Comment');

export function scanOf({ loopvar, body }: Required<SyntaxNode>): Scan | undefined {
  const [branch, ...rest] = withoutComments(body) as Required<SyntaxNode>[];
  if (branch?.type !== 'If' || rest.length > 0) return undefined;
  const idleWhen = withoutComments(branch.body).length === 0;
  if (!idleWhen && withoutComments(branch.alternate).length > 0) return undefined;
  const own = variablesIn(loopvar);
  const read = variablesIn(branch.test).filter((name) => !CONSTANTS.includes(name as string));
  if (read.every((name) => own.includes(name))) return { branch, idleWhen, reads: 'item' };
  // A macro may change a namespace.
  const calls = nodesIn(branch.test).some(({ type }) => type === 'CallExpression');
  if (calls || read.some((name) => name === 'loop' || own.includes(name))) return undefined;
  return { branch, idleWhen, reads: 'surroundings' };
}
