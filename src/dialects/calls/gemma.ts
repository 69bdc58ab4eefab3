/** Gemma 4's `<|tool_call>call:NAME{KEY:VALUE,…}<tool_call|>`, whose strings lie between two `<|"|>` tokens. */
import { jsonTypes } from '../constraint/facets.js';
import { bareKeyNotation } from '../constraint/notation.js';
import { literal, token } from '../constraint/rules.js';
import { Declared } from '../parse/declared.js';
import { Input, type Marker, type Reading, spelled } from '../parse/input.js';
import { escaped } from '../parse/json.js';
import { booleanJson, nullJson, numberJson, typedJson } from '../parse/typing.js';
import type { CallSyntax } from '../parts.js';

const openTag = '<|tool_call>';
const closeTag = '<tool_call|>';
const quoteTag = '<|"|>';

/** Generators nest on the call stack. What lies deeper is passed on unconverted. */
const maxDepth = 128;

/** Strings have quotes here, so where the schema says nothing, bare text is anything else that it can be. */
function bareJson(text: string, declared: Declared): string {
  if (declared.types.size < jsonTypes.length) return typedJson(text, declared);
  return nullJson(text) ?? booleanJson(text) ?? numberJson(text) ?? JSON.stringify(text);
}

/** Translates the arguments into JSON. Each method gives false where they break off. */
class ArgumentsReader {
  constructor(
    private readonly input: Input,
    private readonly quote: Marker,
    private readonly write: (text: string) => void,
  ) {}

  /** Reads on from the opening brace. */
  readObject(declared: Declared, depth: number): Reading<boolean> {
    return this.readItems('{', '}', () => this.readMember(declared, depth));
  }

  private *readItems(open: string, close: string, readItem: (index: number) => Reading<boolean>): Reading<boolean> {
    const { input, write } = this;
    write(open);
    for (let index = 0; ; index++) {
      yield* input.takeSpace();
      if (yield* input.takes(close)) break;
      if (index > 0) write(',');
      if (!(yield* readItem(index))) return false;
      yield* input.takeSpace();
      if (!(yield* input.takes(',')) && !(yield* input.sees(close))) return false;
    }
    write(close);
    return true;
  }

  /** Reads on from an opening quote. */
  private *takeQuoted(): Reading<{ text: string; closed: boolean }> {
    let text = '';
    const sink = spelled((piece) => {
      text += piece;
    });
    const closed = (yield* this.input.copyUntil([this.quote], sink)) !== undefined;
    return { text, closed };
  }

  private *readMember(declared: Declared, depth: number): Reading<boolean> {
    const { input } = this;
    const key = (yield* input.takes(this.quote))
      ? (yield* this.takeQuoted()).text
      : (yield* input.takeWhile(/^[^:,{}[\]]*/)).trim().replace(/^"(.*)"$/s, '$1');
    yield* input.takeSpace();
    if (!(yield* input.takes(':'))) {
      if (key !== '') this.write(`"${escaped(key)}`);
      return false;
    }
    this.write(`${JSON.stringify(key)}:`);
    yield* input.takeSpace();
    return yield* this.readValue(declared.member(key), depth + 1);
  }

  private *readValue(declared: Declared, depth: number): Reading<boolean> {
    const { input } = this;
    if (depth > maxDepth || (yield* input.atEnd())) return false;
    if (yield* input.takes('{')) return yield* this.readObject(declared, depth);
    if (yield* input.takes('[')) {
      return yield* this.readItems('[', ']', (index) => this.readValue(declared.item(index), depth + 1));
    }
    if (yield* input.takes(this.quote)) return yield* this.readQuoted(declared);
    this.write(bareJson((yield* input.takeWhile(/^[^,\]}]*/)).trim(), declared));
    return true;
  }

  private *readQuoted(declared: Declared): Reading<boolean> {
    const { input, write } = this;
    if (!declared.types.has('string')) {
      const { text, closed } = yield* this.takeQuoted();
      write(closed ? typedJson(text, declared) : `"${escaped(text)}`);
      return closed;
    }
    write('"');
    const sink = spelled((text) => write(escaped(text)));
    if (!(yield* input.copyUntil([this.quote], sink))) return false;
    write('"');
    return true;
  }
}

export const gemmaCalls: CallSyntax = {
  reader: (tools, markerOf) => ({
    markers: [markerOf(openTag)],
    *readBlock(input, marker, output) {
      const start = input.mark();
      yield* input.takeSpace();
      const name = (yield* input.takes('call:')) ? yield* input.takeWhile(/^[^\s{<]*/) : undefined;
      const tool = name !== undefined && (yield* input.takes('{')) ? tools.get(name) : undefined;
      if (!tool) return output.content.text(marker.text + input.since(start));
      output.startCall(tool.name);
      const write = (text: string): void => output.writeArguments(text);
      let complete = false;
      // A stage of its own, because the block ends at the first closing token wherever that falls.
      const block = Input.open(function* (inner) {
        // Under `strict` the grammar has already given each value its type.
        const declared = new Declared(tool.strict === true ? undefined : tool.parameters);
        complete = yield* new ArgumentsReader(inner, markerOf(quoteTag), write).readObject(declared, 0);
        yield* inner.copyUntil([], complete ? output.content : spelled(write));
      });
      const closed = yield* input.copyUntil([markerOf(closeTag)], block);
      block.end();
      if (!closed && !complete) output.markCut();
    },
  }),

  grammar({ rules, markerOf, parallel, tools }) {
    const opening = markerOf(openTag);
    const named = tools(bareKeyNotation(markerOf(quoteTag))).map((tool) => [literal(tool.name), tool.arguments]);
    const block = rules.add([[literal('call:'), rules.add(named), token(markerOf(closeTag))]]);
    const rule = parallel ? rules.series(block, [token(opening)]) : block;
    return { all: rules.add([[token(opening), rule]]), exits: [{ marker: opening, rule }] };
  },
};
