/** All that the turn core knows about a model family. `pickDialect` in `index.ts` makes one. */

export const toolParserNames = ['atem', 'harmony', 'hermes', 'qwen', 'gemma', 'llama', 'mistral', 'none'] as const;
export type ToolParserName = (typeof toolParserNames)[number];

export const reasoningEfforts = ['none', 'minimal', 'low', 'medium', 'high', 'xhigh'] as const;
export type ReasoningEffort = (typeof reasoningEfforts)[number];

export interface DialectSource {
  /** The text of the chat template, with its variant for tools appended if it has one. */
  template: string;
  addedTokens: ReadonlyArray<{ text: string; control: boolean }>;
  /** True if the template renders a probe tool, and its name does not come out. */
  ignoresTools: boolean;
  /** True if the space with which a reply starts belongs to the template. */
  spacesReplies?: boolean;
  /** Overrides what the template suggests. */
  toolParser?: ToolParserName | undefined;
}

export interface ToolDeclaration {
  name: string;
  description?: string | undefined;
  /** A JSON Schema, as the client sent it. */
  parameters?: unknown;
  strict?: Strictness | undefined;
  /** The whole declaration as JSON text, with the client's key order and number spelling. */
  json?: string | undefined;
}

/** `lenient` enforces what can be enforced and reports the rest, where true would refuse the tool. */
export type Strictness = boolean | 'lenient';

/** Set where the model itself marks visible text as a note on the way to a call, or as its answer. */
export type Phase = 'commentary' | 'final';

/** Texts are never empty. Calls count from 0, and one call's arguments end before the next call starts. */
export type OutputEvent =
  | { kind: 'reasoning'; text: string }
  /** `separator` marks the blank line between two visible messages, for an API that keeps them apart. */
  | { kind: 'content'; text: string; phase?: Phase; separator?: true }
  /** `writtenId` is the short id that the model gave the call, if it wrote one before the arguments. */
  | { kind: 'call'; index: number; name: string; writtenId?: string }
  | { kind: 'arguments'; index: number; text: string };

export interface OutputEnd {
  /** What had been held back. */
  events: OutputEvent[];
  /** The output ended inside a call, so the finish reason is `length`. */
  cutCall: boolean;
  /** The reply was an empty list of calls and nothing else: run the turn again as under `tool_choice: none`. */
  declined: boolean;
  /** For each call, the short id that the model gave it, or ''. */
  writtenIds: string[];
}

/** Reads one reply. The events add up to the same reply however the text is cut. */
export interface OutputParser {
  /** Ordinary text, in whole characters. */
  text(text: string): OutputEvent[];
  /** One control token, by its spelling. */
  control(spelling: string): OutputEvent[];
  end(): OutputEnd;
}

export interface ParserOptions {
  /** The tools to look for. With none, as under `tool_choice: none`, call markup is ordinary text. */
  tools: readonly ToolDeclaration[];
  /** What the prompt has after its last assistant header. */
  preamble: string;
  /** Absent means true. */
  parallelToolCalls?: boolean;
  responseFormat?: ResponseFormat | undefined;
}

export type ToolChoice = 'auto' | 'none' | 'required' | { name: string };

/** What the visible text of a reply must be. `param` is the request's field, by default `response_format`. */
export type ResponseFormat = { param?: string } & (
  | { type: 'text' }
  | { type: 'json_object' }
  /** Under `strict`, a keyword that cannot be enforced is refused. Otherwise it is left out and reported. */
  | { type: 'json_schema'; schema: unknown; strict?: boolean }
  /** The whole text matches the pattern. */
  | { type: 'regex'; pattern: string }
  | { type: 'choice'; choices: readonly string[] }
  | { type: 'gbnf'; grammar: string }
);

export const paramOfFormat = (format: ResponseFormat): string => format.param ?? 'response_format';

export interface ConstraintRequest extends ParserOptions {
  toolChoice: ToolChoice;
  parallelToolCalls: boolean;
  /** The prompt shows calls that were made earlier. */
  hasPastCalls?: boolean;
  /** The prompt has no chat template, so the format covers all of the output, with no reasoning before it. */
  raw?: boolean;
}

/** A keyword of a schema that the grammar does not hold the output to. */
export interface Unenforced {
  /** The request's field that has the schema. */
  param: string;
  tool?: string;
  /** Of the value in the output, as a JSONPath such as `$.items[*].price`. */
  path: string;
  /** `*` stands for all keywords at and below the path. */
  keyword: string;
  /** A clause whose subject is the keyword. */
  reason: string;
}

/** A request whose output cannot be constrained as it asks. The message names the tool, the keyword and its path. */
export class ConstraintError extends Error {
  constructor(
    message: string,
    readonly param: string,
  ) {
    super(message);
  }
}

export interface PastCall {
  id: string;
  name: string;
  /** JSON text, whole or broken. */
  arguments: string;
}

/** The text that stands in for tools where the template ignores them. All of it is literal text. */
export interface ToolPrompt {
  /** Goes after the system text and a blank line. Left out under `tool_choice: none`. */
  instructions(tools: readonly ToolDeclaration[]): string;
  /** The whole text of a past assistant message that made calls. */
  calls(content: string, calls: readonly PastCall[]): string;
  /** One user message for a run of tool results. */
  results(results: ReadonlyArray<{ name: string; text: string }>): string;
}

export interface Dialect {
  /** For people: "think tags, hermes calls". */
  readonly description: string;
  readonly toolParser: ToolParserName;
  /** Lines for the start-up summary. */
  readonly notes: readonly string[];
  readonly toolPrompt: ToolPrompt | undefined;
  /** The template takes one call in a message: give it each call, then that call's result. */
  readonly oneCallPerMessage: boolean;
  /** The model may have only its place to tell which call a result answers. */
  readonly resultsInCallOrder: boolean;

  parser(options: ParserOptions): OutputParser;
  /** Whether the request needs a grammar. It reads no schema, so it costs nothing. */
  constrains(request: ConstraintRequest): boolean;
  /** `GenerateRequest.grammar`, which is empty if the output is free. Throws a `ConstraintError`. */
  grammar(request: ConstraintRequest, report?: (unenforced: Unenforced) => void): string;

  /**
   * Template text that closes the reasoning of a reply. With `toAnswer` it also rules out a call and more reasoning,
   * where the model has a header for that.
   */
  reasoningEnd(toAnswer: boolean): string;

  /** Template variables. A request's own `chat_template_kwargs` win over them. */
  effortVariables(effort: ReasoningEffort): Record<string, string | boolean>;
  /** The fields under which the template reads a past assistant message's reasoning. */
  reasoningFields(message: { reasoning: string; content: string; hasCalls: boolean }): Record<string, unknown>;
  /** The whole text of a past message that made calls, for a template that lists tools but drops calls. */
  withCallsAsText(content: string, calls: readonly PastCall[]): string;

  /** Splits what `add_generation_prompt` adds to a render. */
  splitGenerationPrompt(generationPrompt: string): { header: string; preamble: string };
  /**
   * The template message that takes the place of a spliced turn. It holds the marker once, and keeps the calls
   * where the template cannot render their results without them.
   */
  spliceStandIn(marker: string, calls: readonly PastCall[]): Record<string, unknown>;
  /** What a template may write right after that marker although the generated ids cover it. The first that fits is cut. */
  spliceRemnants(calls: readonly PastCall[]): string[];
  /**
   * In some formats a tool's result lies inside the model's turn, which goes on behind it with no header. If rendered
   * text ends in such a turn, this gives what follows its last result.
   */
  textBehindResult(rendered: string): string | undefined;
}
