/** Runs a made-up session through the template, the parser and the splice, so that the summary can name what fails. */
import type { Dialect, OutputEvent } from '../../dialects/contract.js';
import { pickDialect } from '../../dialects/index.js';
import type { AssistantMessage, Message, Tool } from '../conversation.js';
import { messageOf } from '../errors.js';
import { canonicalJson, tryReadJson } from '../json.js';
import { toolDeclarations } from '../tools.js';
import type { PromptBuilder, PromptRequest } from './builder.js';
import { PROBE_STEPS, PROBE_TOOL, TOOL_NAME } from './traits.js';

const TOOLS: Tool[] = [{ name: TOOL_NAME, strict: false, declaration: PROBE_TOOL }];
const ARGUMENTS = '{"text":"probe-argument"}';
const RESULT = 'probe-result';

const OPENING: Message[] = [
  { role: 'system', content: 'probe-system' },
  { role: 'user', content: 'probe-user' },
];

/** A reply, and what the client sends behind it. */
type Round = [AssistantMessage, Message];

const callRound = (id: string): Round => [
  { role: 'assistant', content: '', reasoning: '', calls: [{ id, name: TOOL_NAME, arguments: ARGUMENTS }] },
  { role: 'tool', content: RESULT, callId: id },
];
const ANSWER_ROUND: Round = [
  { role: 'assistant', content: 'probe-answer', reasoning: '', calls: [] },
  { role: 'user', content: 'probe-question' },
];

/** Stands for the generated ids of a turn. */
const generatedText = (turn: number): string => `\0${turn}\0`;

function promptOf(builder: PromptBuilder, messages: Message[], splices: PromptRequest['splices'] = new Map()) {
  const { parts, preamble } = builder.build({
    conversation: {
      messages,
      tools: TOOLS,
      toolChoice: { mode: 'auto' },
      parallelCalls: true,
      returnReasoning: true,
      templateVariables: new Map(),
    },
    date: 0,
    splices,
    maxSteps: PROBE_STEPS,
  });
  const texts = parts.map((part) =>
    part.kind === 'generated' ? generatedText(part.turn) : 'text' in part && part.text,
  );
  return { text: texts.join(''), preamble };
}

/** Of the first turn whose prompt does not go on from the prompt before it and that one's reply. */
function coldTurnNote(builder: PromptBuilder, rounds: Round[]): string | undefined {
  const messages = [...OPENING];
  const splices: PromptRequest['splices'] = new Map();
  let before = promptOf(builder, messages);
  for (const [turn, round] of rounds.entries()) {
    messages.push(...round);
    splices.set(turn, { preamble: before.preamble });
    const after = promptOf(builder, messages, splices);
    if (!after.text.startsWith(before.text + generatedText(turn))) {
      const behind = round[1].role === 'tool' ? "a tool's result" : "a user's next message";
      const cause = after.text.includes(generatedText(turn))
        ? 'changes earlier text'
        : "does not let a reply's own tokens be spliced in";
      return `With tools, the turn behind ${behind} would not stay warm: the chat template ${cause}.`;
    }
    before = after;
  }
  return undefined;
}

function parse(dialect: Dialect, text: string, controls: string[]): OutputEvent[] {
  const parser = dialect.parser({ tools: toolDeclarations(TOOLS), preamble: '' });
  const events: OutputEvent[] = [];
  const present = controls.filter((control) => control !== '' && text.includes(control));
  for (let at = 0; at < text.length; ) {
    const control = present.find((each) => text.startsWith(each, at));
    const piece = control ?? String.fromCodePoint(text.codePointAt(at) ?? 0);
    events.push(...(control ? parser.control(piece) : parser.text(piece)));
    at += piece.length;
  }
  return [...events, ...parser.end().events];
}

/** A model writes a call as its template does, so the parser must read that text. */
function unreadCallNote(builder: PromptBuilder, dialect: Dialect): string | undefined {
  const before = promptOf(builder, OPENING);
  const { text } = promptOf(builder, [...OPENING, ...callRound('probecal1')]);
  let start = 0;
  while (start < before.text.length - before.preamble.length && text[start] === before.text[start]) start++;
  const controls = builder.dialectSource.addedTokens.filter(({ control }) => control).map((token) => token.text);
  const events = parse(dialect, text.slice(start, text.lastIndexOf(RESULT)), controls);
  // What follows the first complete object is the template's text for the result.
  const written = events.map((event) => (event.kind === 'arguments' ? event.text : '')).join('');
  const value = tryReadJson(written.slice(0, written.indexOf('}') + 1));
  if (value !== undefined && canonicalJson(value) === ARGUMENTS) return undefined;
  return `The ${dialect.toolParser} parser does not read a call as the chat template writes it; --tool-parser picks another.`;
}

/** Lines for the start-up summary. A template that works has none. */
export function rehearse(builder: PromptBuilder): string[] {
  if (builder.failure) return [`The chat template fails on a plain conversation: ${builder.failure}`];
  const dialect = pickDialect(builder.dialectSource);
  try {
    // Without a parser, no reply has calls.
    if (dialect.toolParser === 'none')
      return [coldTurnNote(builder, [ANSWER_ROUND])].filter((note) => note !== undefined);
    const rounds = [callRound('probecal1'), callRound('probecal2'), ANSWER_ROUND];
    return [unreadCallNote(builder, dialect), coldTurnNote(builder, rounds)].filter((note) => note !== undefined);
  } catch (error) {
    return [`The chat template fails on a conversation with tools: ${messageOf(error)}`];
  }
}
