/** Calls that resemble XML: Muse Glimmer's ATEM and Qwen's. Values are raw text, typed by the tool's schema. */
import { taggedNotation } from '../constraint/notation.js';
import { literal, token } from '../constraint/rules.js';
import type { ToolDeclaration } from '../contract.js';
import { Declared } from '../parse/declared.js';
import { type Input, type Marker, type MarkerOf, plain, type Reading, spelled } from '../parse/input.js';
import { escaped } from '../parse/json.js';
import type { CallOutput } from '../parse/reply.js';
import { typedJson } from '../parse/typing.js';
import type { CallSyntax, Tools } from '../parts.js';

interface Tags {
  wrapper: readonly [string, string];
  call: readonly [string, string];
  parameter: readonly [string, string];
  /** Around the name in an opening tag. */
  name: readonly [string, string];
  /** Around a value, and no part of it. */
  padding: '' | '\n';
  /** Each call is a message of its own, and `book.book` may stand for `book`. */
  addressed: boolean;
}

/** Writes one value as JSON. A string streams; what may have to be converted waits for its end. */
class ValueWriter {
  private raw = '';
  private streaming = false;

  constructor(
    private readonly declared: Declared,
    private readonly write: (text: string) => void,
  ) {
    if (declared.isText && !declared.types.has('null')) this.startStreaming();
  }

  add(text: string): void {
    if (this.streaming) {
      this.write(escaped(text));
      return;
    }
    // Only the first characters are looked at, and only once, which keeps a long value linear.
    const judged = this.raw.length > 'false'.length;
    this.raw += text;
    if (!judged && this.raw.length > 'false'.length && this.canOnlyBeString()) this.startStreaming();
  }

  end(complete: boolean): void {
    if (this.streaming) this.write(complete ? '"' : '');
    else if (!complete) this.write(this.raw.trim());
    else this.write(typedJson(this.raw, this.declared));
  }

  private canOnlyBeString(): boolean {
    return this.declared.isText || !/^(?:[\s\d[{("+.-]|true|false|null|None)/i.test(this.raw);
  }

  private startStreaming(): void {
    this.streaming = true;
    this.write(`"${escaped(this.raw)}`);
  }
}

type AfterValue = 'parameter' | 'complete' | 'cut';

class BlockReader {
  private readonly wrappers: Marker[];
  private readonly callOpen: Marker;
  private readonly callClose: Marker;
  private readonly parameterOpen: Marker;
  private readonly valueEnds: Marker[];

  constructor(
    private readonly tags: Tags,
    markerOf: MarkerOf,
    private readonly tools: Tools,
    private readonly input: Input,
    private readonly output: CallOutput,
  ) {
    this.wrappers = tags.wrapper.map(markerOf);
    this.callOpen = markerOf(tags.call[0]);
    this.callClose = markerOf(tags.call[1]);
    this.parameterOpen = markerOf(tags.parameter[0]);
    this.valueEnds = [plain(tags.padding + tags.parameter[1]), markerOf(tags.parameter[1])];
  }

  *read(marker: Marker): Reading {
    const { input, output } = this;
    const wrapped = marker.text === this.tags.wrapper[0];
    let called = false;
    // Tags and space that are text only if what they lead to is.
    let lead = marker.text + (wrapped ? yield* input.takeSpace() : '');
    for (let opened = !wrapped; opened || (yield* input.takes(this.callOpen)); opened = false) {
      if (!opened) lead += this.callOpen.text;
      const start = input.mark();
      if (yield* this.readCall()) called = true;
      else output.content.text(lead + input.since(start));
      lead = yield* input.takeSpace();
    }
    const start = input.mark();
    const closing = this.wrappers.slice(1);
    const closed = (yield* input.endsWithin(closing)) || (yield* input.takes(closing[0] as Marker));
    if (!called || !closed) output.content.text(lead + input.since(start));
  }

  private *readName(): Reading<string | undefined> {
    const [before, after] = this.tags.name;
    if (before !== '' && !(yield* this.input.takes(before))) return undefined;
    const name = yield* this.input.takeWhile(/^[^"<>\n]*/);
    return (yield* this.input.takes(after)) ? name : undefined;
  }

  private findTool(name: string): ToolDeclaration | undefined {
    const [space = '', member, more] = name.split('.');
    const doubled = this.tags.addressed && space === member && more === undefined;
    return this.tools.get(name) ?? (doubled ? this.tools.get(space) : undefined);
  }

  /** Reads on from the start of a call's opening tag. False if it is no call, though it is read like one. */
  private *readCall(): Reading<boolean> {
    const { input, output } = this;
    const name = yield* this.readName();
    if (name === undefined) return false;
    const tool = this.findTool(name);
    const write = (text: string): void => tool && output.writeArguments(text);
    if (tool) output.startCall(tool.name);
    yield* input.takeSpace();
    let complete = false;
    if (yield* input.takes(this.callClose)) {
      write('{}');
      complete = true;
    } else if (yield* input.takes(this.parameterOpen)) complete = yield* this.readParameters(tool ?? { name }, write);
    else if (tool && !(yield* input.endsWithin([this.parameterOpen, this.callClose]))) {
      complete = (yield* input.copyUntil([this.callClose], spelled(write))) !== undefined;
    }
    if (tool && !complete) output.markCut();
    return tool !== undefined;
  }

  private *readParameters(tool: ToolDeclaration, write: (text: string) => void): Reading<boolean> {
    const { input, tags } = this;
    const declared = new Declared(tool.parameters);
    for (let separator = '{'; ; separator = ',') {
      const start = input.mark();
      const key = yield* this.readName();
      if (key === undefined) {
        if (yield* input.endsWithin([plain(tags.name[0]), plain(tags.name[1])])) return false;
        write(separator + this.parameterOpen.text + input.since(start));
        return (yield* input.copyUntil([this.callClose], spelled(write))) !== undefined;
      }
      write(`${separator}${JSON.stringify(key)}:`);
      if (tags.padding) yield* input.takes(tags.padding);
      const after = yield* this.readValue(new ValueWriter(declared.member(key), write));
      if (after === 'complete') write('}');
      if (after !== 'parameter') return after === 'complete';
    }
  }

  private *readValue(value: ValueWriter): Reading<AfterValue> {
    const { input, output } = this;
    const sink = spelled((text) => value.add(text));
    for (;;) {
      output.quoting = true;
      const closer = yield* input.copyUntil(this.valueEnds, sink);
      const start = input.mark();
      const after = closer ? yield* this.readAfterCloser() : 'cut';
      if (after) {
        output.quoting = false;
        value.end(closer !== undefined);
        return after;
      }
      // A newline that was read ahead may be the padding of the true closing tag.
      const data = `${closer?.text}${input.since(start)}`;
      const padded = this.tags.padding !== '' && data.endsWith('\n') && (yield* input.sees(this.tags.parameter[1]));
      value.add(padded ? data.slice(0, -1) : data);
    }
  }

  /** A closing tag counts only if the next structural tag or the end follows. Undefined if it was data. */
  private *readAfterCloser(): Reading<AfterValue | undefined> {
    const { input } = this;
    yield* input.takeSpace();
    if (yield* input.endsWithin([this.parameterOpen, this.callClose])) return 'cut';
    if (yield* input.takes(this.parameterOpen)) return 'parameter';
    if (!(yield* input.takes(this.callClose))) return undefined;
    this.output.quoting = false;
    yield* input.takeSpace();
    const followers = [this.callOpen, ...this.wrappers];
    return (yield* input.seesAny(followers)) || (yield* input.endsWithin(followers)) ? 'complete' : undefined;
  }
}

function xmlCalls(tags: Tags): CallSyntax {
  return {
    reader: (tools, markerOf) => ({
      markers: [markerOf(tags.wrapper[0]), markerOf(tags.call[0])],
      readBlock: (input, marker, output) => new BlockReader(tags, markerOf, tools, input, output).read(marker),
    }),

    grammar({ rules, markerOf, parallel, tools }) {
      const wrapperOpen = markerOf(tags.wrapper[0]);
      const wrapperClose = token(markerOf(tags.wrapper[1]));
      const callOpen = markerOf(tags.call[0]);
      const newline = literal('\n');
      const notation = taggedNotation({
        keyStart: [token(markerOf(tags.parameter[0])), literal(tags.name[0])],
        keyEnd: tags.name[1] + tags.padding,
        padding: tags.padding,
        closer: markerOf(tags.parameter[1]),
      });
      const bodies = tools(notation).map(({ name, arguments: rule }) => ({
        name,
        rule: rules.add([[literal(`${tags.name[0]}${name}${tags.name[1]}\n`), rule, token(markerOf(tags.call[1]))]]),
      }));
      const wrap = (body: string): string[] => [newline, token(callOpen), body, newline, wrapperClose];
      const body = rules.oneOf(bodies.map(({ rule }) => rule));
      const block = rules.add([wrap(body)]);
      const blocks = parallel ? rules.series(block, [newline, token(wrapperOpen)]) : block;
      const each = bodies.map(({ name, rule }) => ({ name, rule: rules.add([[token(wrapperOpen), ...wrap(rule)]]) }));
      return {
        all: rules.add([[token(wrapperOpen), blocks]]),
        exits: [
          { marker: wrapperOpen, rule: blocks },
          { marker: callOpen, rule: rules.add([[body], [body, newline, wrapperClose]]) },
        ],
        ...(tags.addressed && { each }),
      };
    },
  };
}

export const atemCalls = xmlCalls({
  wrapper: ['<atem:function_calls>', '</atem:function_calls>'],
  call: ['<atem:invoke', '</atem:invoke>'],
  parameter: ['<atem:parameter', '</atem:parameter>'],
  name: [' name="', '">'],
  padding: '',
  addressed: true,
});

export const qwenCalls = xmlCalls({
  wrapper: ['<tool_call>', '</tool_call>'],
  call: ['<function=', '</function>'],
  parameter: ['<parameter=', '</parameter>'],
  name: ['', '>'],
  padding: '\n',
  addressed: false,
});
