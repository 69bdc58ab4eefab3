/** Decides what a request's output must match, and writes that as an XGrammar structural tag. */
import {
  ConstraintError,
  type ConstraintRequest,
  paramOfFormat,
  type ResponseFormat,
  type ToolDeclaration,
  type Unenforced,
} from '../contract.js';
import type { MarkerOf } from '../parse/input.js';
import type { CallRules, CallSyntax, Framing } from '../parts.js';
import { asSchema } from './facets.js';
import { jsonNotation, type Notation } from './notation.js';
import { type Omission, UnsupportedKeyword } from './omissions.js';
import { Rules } from './rules.js';
import { type CompilerOptions, SchemaCompiler, SchemaTooLarge } from './schema.js';
import { isTextFormat, textRule } from './text-formats.js';

export interface GrammarParts {
  framing: Framing;
  syntax: CallSyntax | undefined;
  markerOf: MarkerOf;
  /** The server writes the tool prompt, to a model that needs a grammar to call at all. */
  prompted: boolean;
}

/** In states of the whole grammar. Past the thrifty limit, further tools that are not strict take any arguments. */
const maxSizes = { full: 30_000, thrifty: 10_000 };
/** Counted for a schema that was given up, so that many of them cannot add up to a long wait. */
const failureSize = 2000;
const anObject = { type: 'object' };
const noArguments = { type: 'object', additionalProperties: false };

type Report = (unenforced: Unenforced) => void;

interface Compiled {
  rule: string;
  omitted: readonly Omission[];
}

/** The schema as a whole gives no rule. The message says why. */
class Uncompilable extends Error {}

/** The first of `schemas` is the client's. */
function compileSchema(rules: Rules, schemas: unknown[], notation: Notation, options: CompilerOptions): Compiled {
  const compiler = new SchemaCompiler(rules, schemas[0], options);
  try {
    const rule = compiler.compile(schemas, notation);
    if (rules.canMatch(rule)) return { rule, omitted: compiler.omissions.list };
  } catch (error) {
    if (error instanceof UnsupportedKeyword) throw new Uncompilable(error.message);
    if (!(error instanceof SchemaTooLarge)) throw error;
    const limit = `limit: ${options.maxSize} states`;
    throw new Uncompilable(`the schema is too large or too deep to compile at ${error.message} (${limit})`);
  }
  throw new Uncompilable(`no value that the model can write fits the schema at ${compiler.unsatisfiablePath()}`);
}

function fullRule(
  rules: Rules,
  schemas: unknown[],
  notation: Notation,
  strict: boolean,
  refusal: (reason: string) => Error,
): Compiled {
  try {
    return compileSchema(rules, schemas, notation, { strict, thrifty: false, maxSize: maxSizes.full });
  } catch (error) {
    throw error instanceof Uncompilable ? refusal(error.message) : error;
  }
}

function anyArguments(rules: Rules, notation: Notation): string {
  const options = { strict: false, thrifty: true, maxSize: Number.POSITIVE_INFINITY };
  return rules.shared(
    `any arguments in ${notation.name}`,
    () => compileSchema(rules, [anObject], notation, options).rule,
  );
}

/** Follows the schema as far as that can be done, and never fails. */
function thriftyRule(rules: Rules, schemas: unknown[], notation: Notation): Compiled {
  const { size } = rules;
  const givenUp = (cause: string): Compiled => ({
    rule: anyArguments(rules, notation),
    omitted: [{ path: '$', keyword: '*', reason: `is left out, since ${cause}` }],
  });
  if (size >= maxSizes.thrifty) return givenUp('the tools before this one have filled the grammar');
  try {
    return compileSchema(rules, schemas, notation, { strict: false, thrifty: true, maxSize: maxSizes.thrifty });
  } catch (error) {
    if (!(error instanceof Uncompilable)) throw error;
    // The rules of this attempt are never printed.
    rules.size = size + failureSize;
    return givenUp(error.message);
  }
}

function argumentsRule(rules: Rules, tool: ToolDeclaration, notation: Notation, followsSchema: boolean): Compiled {
  if (!tool.strict && !followsSchema) return { rule: anyArguments(rules, notation), omitted: [] };
  const parameters = asSchema(tool.parameters) ?? {};
  // This is how clients declare a tool without parameters, although by the letter it allows any.
  const {
    type: _type,
    properties = {},
    required: _required,
    title: _title,
    description: _text,
    $schema: _draft,
    ...rest
  } = parameters;
  const isEmpty =
    Object.keys({ ...asSchema(properties), ...rest }).length === 0 && [parameters.required ?? []].flat().length === 0;
  const schemas = [isEmpty ? noArguments : parameters, anObject];
  if (tool.strict !== true) return thriftyRule(rules, schemas, notation);
  const refusal = (reason: string): Error => new ConstraintError(`strict tool "${tool.name}": ${reason}`, 'tools');
  return fullRule(rules, schemas, notation, true, refusal);
}

function formatRule(rules: Rules, format: ResponseFormat | undefined, report: Report): string | undefined {
  if (!format || format.type === 'text') return undefined;
  const param = paramOfFormat(format);
  const refusal = (reason: string): Error => new ConstraintError(`${param}: ${reason}`, param);
  if (isTextFormat(format)) return textRule(rules, format, maxSizes.full, refusal);
  const { schema, strict = false } = format.type === 'json_schema' ? format : {};
  const { rule, omitted } = fullRule(rules, [schema ?? anObject], jsonNotation, strict, refusal);
  for (const omission of omitted) report({ param, ...omission });
  return rule;
}

function callableTools({ tools, toolChoice }: ConstraintRequest, syntax: CallSyntax | undefined): ToolDeclaration[] {
  if (toolChoice === 'none') return [];
  if (toolChoice === 'auto') return syntax ? [...tools] : [];
  const callable = tools.filter(({ name }) => toolChoice === 'required' || name === toolChoice.name);
  if (callable.length === 0) {
    const missing =
      toolChoice === 'required'
        ? 'requires a call, but there are no tools'
        : `names "${toolChoice.name}", which is not among the tools`;
    throw new ConstraintError(`tool_choice ${missing}`, 'tool_choice');
  }
  if (!syntax)
    throw new ConstraintError(
      'tool_choice cannot force a call: this model has no tool parser (see --tool-parser)',
      'tool_choice',
    );
  return callable;
}

/** Without the instructions, a prompted model copies the past call that it sees, and the client gets that as text. */
function mustStartAsProse({ toolChoice, hasPastCalls }: ConstraintRequest, { prompted }: GrammarParts): boolean {
  return prompted && toolChoice === 'none' && hasPastCalls === true;
}

/** Any text that opens neither with space nor as a call does. */
function proseOnly(rules: Rules): CallRules {
  const prose = rules.add([[], [String.raw`[^\x01< \t\r\n]`, rules.freeText([])]]);
  return { all: rules.add([]), exits: [], textOrCalls: prose };
}

export function isConstrained(request: ConstraintRequest, parts: GrammarParts): boolean {
  const { syntax, prompted } = parts;
  const { tools, toolChoice, parallelToolCalls, responseFormat } = request;
  if (responseFormat && responseFormat.type !== 'text') return true;
  if (toolChoice !== 'auto') return toolChoice !== 'none' || mustStartAsProse(request, parts);
  if (!syntax || tools.length === 0) return false;
  return prompted || !parallelToolCalls || tools.some(({ strict }) => strict);
}

export function structuralTag(request: ConstraintRequest, parts: GrammarParts, report: Report): string {
  if (!isConstrained(request, parts)) return '';
  const { framing, syntax, markerOf, prompted } = parts;
  const { toolChoice, preamble } = request;
  const callable = callableTools(request, syntax);
  const forced = toolChoice !== 'auto' && toolChoice !== 'none';
  const parallel = request.parallelToolCalls && typeof toolChoice === 'string';
  const rules = new Rules();
  const format = forced ? undefined : formatRule(rules, request.responseFormat, report);
  const tools = (notation: Notation) =>
    callable.map((tool) => {
      const { rule, omitted } = argumentsRule(rules, tool, notation, forced || prompted);
      for (const omission of omitted) report({ param: 'tools', tool: tool.name, ...omission });
      return { name: tool.name, arguments: rule };
    });
  const calls = callable.length > 0 ? syntax?.grammar({ rules, markerOf, parallel, forced, tools }) : undefined;
  const root = framing.grammar({
    rules,
    markerOf,
    preamble,
    parallel,
    format,
    free: !forced && format === undefined,
    calls: mustStartAsProse(request, parts) ? proseOnly(rules) : calls,
  });
  return JSON.stringify({ type: 'structural_tag', format: { type: 'grammar', grammar: rules.print(root) } });
}
