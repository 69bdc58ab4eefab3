import type { Image, Prompt, Segment, TokenIds } from '../../proto/generated/worker.js';
import type { ConstraintRequest, Dialect, OutputParser, Unenforced } from '../dialects/contract.js';
import type { Conversation, Splice } from './conversation.js';
import { unsupportedParameter } from './errors.js';
import type { FileReader } from './files/reader.js';
import type { Grammar, GrammarWriter } from './grammar/writer.js';
import type { ImageGate } from './images/gate.js';
import type { PromptRenderer } from './prompt/renderer.js';
import type { Transcript } from './sessions/transcript.js';
import type { PromptPart } from './template/marks.js';
import { toolDeclarations } from './tools.js';

/** All that a generation needs beyond its sampling settings. */
export interface Plan {
  prompt: Prompt;
  grammar?: Grammar;
  preamble: string;
  /** Beside the model's own. */
  stopTokens?: TokenIds;
  newParser(): OutputParser | undefined;
}

export interface ChatProfile {
  renderer: PromptRenderer;
  grammars: GrammarWriter;
  dialect: Dialect;
  images: ImageGate;
  files: FileReader;
}

/** Token ids, in parts at whose starts a later prompt is likely to differ. */
export interface PartedPrompt {
  parts: number[][];
  stopTokens: TokenIds;
}

/** Text, in which control tokens can be spelled, or token ids. */
export type RawPrompt = string | number[] | PartedPrompt;

function planParted({ parts, stopTokens }: PartedPrompt): Plan {
  const segments = parts.map(
    (ids, messageIndex): Segment => ({ content: { $case: 'ids', value: { ids } }, messageIndex }),
  );
  return { prompt: { segments, addBos: false }, preamble: '', stopTokens, newParser: () => undefined };
}

export function planRaw(raw: RawPrompt): Plan {
  const isText = typeof raw === 'string';
  if (!isText && 'parts' in raw) return planParted(raw);
  const content: Segment['content'] = isText
    ? { $case: 'templateText', value: raw }
    : { $case: 'ids', value: { ids: raw } };
  return {
    prompt: { segments: [{ content }], addBos: isText },
    preamble: '',
    newParser: () => undefined,
  };
}

function segmentOf(part: PromptPart, splices: Map<number, Splice>, images: Image[]): Segment {
  if (part.kind === 'image')
    return { content: { $case: 'image', value: images[part.number] as Image }, messageIndex: part.message };
  const content: Segment['content'] =
    part.kind === 'generated'
      ? { $case: 'ids', value: { ids: Array.from(splices.get(part.turn)?.ids ?? []) } }
      : { $case: part.kind === 'template' ? 'templateText' : 'literalText', value: part.text };
  return { content, messageIndex: part.message };
}

function constraintsOf(conversation: Conversation, preamble: string): ConstraintRequest {
  const { mode, only } = conversation.toolChoice;
  const callable = mode === 'none' ? [] : conversation.tools.filter((tool) => only?.includes(tool.name) ?? true);
  return {
    tools: toolDeclarations(callable),
    toolChoice: mode === 'required' && only?.length === 1 ? { name: only[0] as string } : mode,
    parallelToolCalls: conversation.parallelCalls,
    responseFormat: conversation.responseFormat,
    // Set only where it matters, so that an agent's grammar is the same in its first turn as in the others.
    hasPastCalls: mode === 'none' && conversation.messages.some((each) => 'calls' in each && each.calls.length > 0),
    preamble,
  };
}

/** Undefined where there is nothing to report. */
export function unenforcedOf({ grammar }: Plan, tools: Conversation['tools']): Unenforced[] | undefined {
  const all = [...(grammar?.unenforced ?? []), ...tools.flatMap((tool) => tool.unenforced ?? [])];
  return all.length > 0 ? all : undefined;
}

function splicesOf({ messages, tools }: Conversation, transcript: Transcript | undefined): Map<number, Splice> {
  const splices = transcript?.match(messages, tools) ?? new Map<number, Splice>();
  for (const [turn, { splice }] of messages.filter((message) => message.role === 'assistant').entries()) {
    if (splice) splices.set(turn, splice);
  }
  return splices;
}

/** The last user message may be edited. Templates drop the reasoning of the replies behind it once another follows. */
function markResumePoints(prompt: Prompt, { messages }: Conversation): void {
  const firstTurn = messages.findIndex(({ role }) => role !== 'system');
  if (firstTurn >= 0) prompt.firstTurn = firstTurn;
  const lastOf = (...roles: string[]): number => messages.findLastIndex(({ role }) => roles.includes(role));
  for (const index of [lastOf('user'), lastOf('user', 'system') + 1]) {
    const start = prompt.segments.find(({ messageIndex = -1 }) => messageIndex >= index);
    if (start && index > 0) start.resumePoint = true;
  }
}

/** A parser that is already inside visible text, so that it trims no space from the start of what follows. */
function continuing(parser: OutputParser): OutputParser {
  parser.text('.');
  return parser;
}

export async function planChat(
  { renderer, grammars, dialect, images: gate, files }: ChatProfile,
  given: Conversation,
  transcript: Transcript | undefined,
  signal: AbortSignal,
): Promise<Plan> {
  if (given.toolChoice.mode === 'required' && dialect.toolParser === 'none') {
    throw unsupportedParameter('tool_choice', 'A call cannot be forced, because this server has no tool parser.');
  }
  const { messages, images, places } = await gate.admit(await files.inline(given.messages, signal), signal);
  const conversation = { ...given, messages };
  const splices = splicesOf(conversation, transcript);
  const withoutIds = new Map([...splices].map(([turn, { ids: _ids, ...rest }]) => [turn, rest]));
  const date = conversation.date ?? transcript?.dateFor(messages) ?? Date.now();
  const { parts, preamble } = await renderer.build({ conversation, date, splices: withoutIds, images: places }, signal);
  const constraints = constraintsOf(conversation, preamble);
  const prompt = {
    segments: parts.map((part) => segmentOf(part, splices, images)),
    addBos: true,
  };
  markResumePoints(prompt, conversation);
  if (conversation.replyStart !== undefined) {
    // A grammar describes a reply from its first token, so it cannot take over in the middle of one.
    return { prompt, preamble, newParser: () => continuing(dialect.parser(constraints)) };
  }
  const grammar = dialect.constrains(constraints) ? await grammars.write(constraints, signal) : undefined;
  return { prompt, grammar, preamble, newParser: () => dialect.parser(constraints) };
}
