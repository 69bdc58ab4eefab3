import type { Dialect, OutputEvent, ParserOptions, ToolDeclaration } from '../../src/dialects/contract.js';
import { pickDialect } from '../../src/dialects/index.js';

export interface Family {
  dialect: Dialect;
  controls: string[];
}

/** Detection reads only the tags that a template holds, so a list of them stands in for one. */
function family(template: string, controls: string[], ignoresTools = false): Family {
  const addedTokens = controls.map((text) => ({ text, control: true }));
  return { dialect: pickDialect({ template, addedTokens, ignoresTools }), controls };
}

const bars = (names: string) => names.split(' ').map((name) => `<|${name}|>`);
const chatMl = bars('im_start im_end');
const gemmaTags = ['<|channel>', '<channel|>', '<|tool_call>', '<tool_call|>', '<|"|>', '<|think|>'];
const mistralTags = ['[TOOL_CALLS]', '[CALL_ID]', '[ARGS]', '[THINK]', '[/THINK]', '[INST]'];

export const families = {
  muse: family('to=self <atem:invoke', bars('start message eom eot patch')),
  harmony: family('<|channel|> <|message|>', bars('start message channel constrain end call return endoftext')),
  hermes: family('<tool_call> "arguments"', chatMl),
  think: family('<think> </think> <tool_call> "arguments"', chatMl),
  thinkControls: family('enable_thinking <tool_call> "arguments"', [
    ...chatMl,
    '<think>',
    '</think>',
    '<tool_call>',
    '</tool_call>',
  ]),
  qwen: family('</think> <tool_call> <function= <parameter=', chatMl),
  llama: family('<|start_header_id|> "parameters": ', bars('start_header_id python_tag')),
  gemma: family(gemmaTags.join(' '), [...gemmaTags, '<|turn>']),
  gemmaText: family(gemmaTags.join(' '), ['<|turn>']),
  mistral: family('[THINK] [TOOL_CALLS] [ARGS]', mistralTags),
  mistralText: family('[THINK] [TOOL_CALLS] [ARGS]', ['[INST]']),
  mistralIds: family('[TOOL_CALLS] [CALL_ID] [ARGS]', mistralTags),
  mistralList: family('[TOOL_CALLS]', ['[TOOL_CALLS]', '[INST]']),
  prompted: family('<|im_start|>', chatMl, true),
};

export const book: ToolDeclaration = {
  name: 'book',
  parameters: { type: 'object', properties: { room: { type: 'string' }, nights: { type: 'integer' } } },
};

export type Piece = string | { control: string };

/** `‹x›` is short for `<|x|>`, and `NEXT` for `<|start|>assistant`. */
export function piecesOf({ controls }: Family, raw: string): Piece[] {
  const text = raw.replaceAll('NEXT', '‹start›assistant').replace(/‹(.*?)›/g, '<|$1|>');
  const spellings = new RegExp(`(${controls.map((control) => control.replace(/[|[\]]/g, '\\$&')).join('|')})`);
  return text.split(spellings).map((part, index) => (index % 2 === 1 ? { control: part } : part));
}

export type Options = Partial<ParserOptions>;

export function eventsOf({ dialect }: Family, pieces: Piece[], options: Options = {}) {
  const parser = dialect.parser({ tools: [book], preamble: '', ...options });
  const streamed = pieces.flatMap((piece) =>
    typeof piece === 'string' ? parser.text(piece) : parser.control(piece.control),
  );
  return { streamed, ...parser.end() };
}

export interface Parsed {
  reasoning?: string;
  content?: string;
  calls?: Array<[name: string, args: string]>;
  cut?: true;
  declined?: true;
}

/** Adds the events up, and holds them to the contract's order. */
export function collect(events: OutputEvent[]): Parsed {
  const reply: Parsed = {};
  for (const event of events) {
    const calls = reply.calls ?? [];
    if (event.kind === 'call') {
      if (event.index !== calls.length) throw new Error(`call ${event.index} is out of order`);
      calls.push([event.name, '']);
      reply.calls = calls;
    } else if (event.text === '' || /\p{Surrogate}/u.test(event.text)) {
      throw new Error(`a delta is empty or splits a character: ${JSON.stringify(event)}`);
    } else if (event.kind === 'arguments') {
      if (event.index !== calls.length - 1) throw new Error(`arguments of call ${event.index} are out of order`);
      calls[event.index][1] += event.text;
    } else reply[event.kind] = (reply[event.kind] ?? '') + event.text;
  }
  return reply;
}

export function parse(family: Family, output: string | Piece[], options?: Options): Parsed {
  const pieces = typeof output === 'string' ? piecesOf(family, output) : output;
  const { streamed, events, cutCall, declined } = eventsOf(family, pieces, options);
  return { ...collect([...streamed, ...events]), ...(cutCall && { cut: true }), ...(declined && { declined: true }) };
}

export function byCharacter(pieces: Piece[]): Piece[] {
  return pieces.flatMap<Piece>((piece) => (typeof piece === 'string' ? [...piece] : [piece]));
}
