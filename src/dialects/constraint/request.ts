/** Decides what a request's output must match, and writes that as an XGrammar structural tag. */
import {
  ConstraintError,
  type ConstraintRequest,
  paramOfFormat,
  type ResponseFormat,
  type ToolDeclaration,
} from '../contract.js';
import type { MarkerOf } from '../parse/input.js';
import type { CallRules, CallSyntax, Framing } from '../parts.js';
import { asSchema, UnsupportedKeyword } from './facets.js';
import { jsonNotation, type Notation } from './notation.js';
import { Rules } from './rules.js';
import { SchemaCompiler, SchemaTooLarge } from './schema.js';
import { isTextFormat, textRule } from './text-formats.js';

export interface GrammarParts {
  framing: Framing;
  syntax: CallSyntax | undefined;
  markerOf: MarkerOf;
  /** The server writes the tool prompt, to a model that needs a grammar to call at all. */
  prompted: boolean;
}

/** In states of the whole grammar. Past the lenient limit, further tools that are not strict take any arguments. */
const maxSizes = { strict: 30_000, lenient: 10_000 };
/** Counted for a schema that was given up, so that many of them cannot add up to a long wait. */
const failureSize = 2000;
const anObject = { type: 'object' };
const noArguments = { type: 'object', additionalProperties: false };

function strictRule(rules: Rules, schemas: unknown[], notation: Notation, refusal: (reason: string) => Error): string {
  try {
    const rule = new SchemaCompiler(rules, schemas[0], true, maxSizes.strict).compile(schemas, notation);
    if (!rules.canMatch(rule)) throw refusal('no value that the model can write fits the schema');
    return rule;
  } catch (error) {
    if (error instanceof UnsupportedKeyword) throw refusal(`the keyword ${error.message}`);
    if (error instanceof SchemaTooLarge)
      throw refusal(`the schema is too large or too deep to compile (limit: ${maxSizes.strict} states)`);
    throw error;
  }
}

function anyArguments(rules: Rules, notation: Notation): string {
  return rules.shared(`any arguments in ${notation.name}`, () =>
    new SchemaCompiler(rules, anObject, false, Number.POSITIVE_INFINITY).compile([anObject], notation),
  );
}

/** Follows the schema as far as that can be done, and never fails. */
function lenientRule(rules: Rules, schemas: unknown[], notation: Notation): string {
  const { size } = rules;
  if (size >= maxSizes.lenient) return anyArguments(rules, notation);
  try {
    const rule = new SchemaCompiler(rules, schemas[0], false, maxSizes.lenient).compile(schemas, notation);
    if (rules.canMatch(rule)) return rule;
  } catch (error) {
    if (!(error instanceof SchemaTooLarge)) throw error;
  }
  // The rules of this attempt are never printed.
  rules.size = size + failureSize;
  return anyArguments(rules, notation);
}

function argumentsRule(rules: Rules, tool: ToolDeclaration, notation: Notation, followsSchema: boolean): string {
  if (!tool.strict && !followsSchema) return anyArguments(rules, notation);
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
  if (!tool.strict) return lenientRule(rules, schemas, notation);
  return strictRule(
    rules,
    schemas,
    notation,
    (reason) => new ConstraintError(`strict tool "${tool.name}": ${reason}`, 'tools'),
  );
}

function formatRule(rules: Rules, format: ResponseFormat | undefined): string | undefined {
  if (!format || format.type === 'text') return undefined;
  const param = paramOfFormat(format);
  const refusal = (reason: string): Error => new ConstraintError(`${param}: ${reason}`, param);
  if (isTextFormat(format)) return textRule(rules, format, maxSizes.strict, refusal);
  const schema = format.type === 'json_schema' ? (format.schema ?? anObject) : anObject;
  return strictRule(rules, [schema], jsonNotation, refusal);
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

export function structuralTag(request: ConstraintRequest, parts: GrammarParts): string {
  if (!isConstrained(request, parts)) return '';
  const { framing, syntax, markerOf, prompted } = parts;
  const { toolChoice, preamble } = request;
  const callable = callableTools(request, syntax);
  const forced = toolChoice !== 'auto' && toolChoice !== 'none';
  const parallel = request.parallelToolCalls && typeof toolChoice === 'string';
  const rules = new Rules();
  const format = forced ? undefined : formatRule(rules, request.responseFormat);
  const tools = (notation: Notation) =>
    callable.map((tool) => ({ name: tool.name, arguments: argumentsRule(rules, tool, notation, forced || prompted) }));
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
