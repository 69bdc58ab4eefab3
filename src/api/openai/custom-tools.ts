/** OpenAI's custom tools take free text. The model knows each as a function with one string parameter. */
import type { Tool } from '../../turn/conversation.js';
import { type JsonObject, jsonObject } from '../../turn/json.js';

interface CustomGrammar {
  syntax?: string | null;
  definition?: string | null;
}

export function customParameters(grammar?: CustomGrammar | null): JsonObject {
  const pattern = grammar?.definition && grammar.syntax === 'regex' ? `^(?:${grammar.definition})$` : undefined;
  const input = jsonObject({ type: 'string', description: 'The whole input, as free text.', pattern });
  return jsonObject({ type: 'object', properties: jsonObject({ input }), required: ['input'] });
}

/** A regular expression is enforced as the pattern of `input`. Any other grammar is reported. */
export function customStrictness(tool: string, grammar?: CustomGrammar | null): Pick<Tool, 'strict' | 'unenforced'> {
  if (!grammar?.definition) return { strict: false };
  if (grammar.syntax === 'regex') return { strict: 'lenient' };
  const reason = 'is only described to the model, unless its syntax is regex';
  return { strict: false, unenforced: { param: 'tools', tool, path: '$.input', keyword: 'format', reason } };
}

/** A tool's description, from its paragraphs. A custom tool's grammar is shown to the model. */
export function describeTool(paragraphs: (string | null | undefined)[], grammar?: CustomGrammar | null): string {
  const rule = grammar?.definition && `The input follows this ${grammar.syntax ?? ''} grammar:\n${grammar.definition}`;
  return [...paragraphs, rule].filter(Boolean).join('\n\n');
}

export const customArguments = (input: string): string => JSON.stringify({ input });

const OPENING = /^\s*\{\s*"input"\s*:\s*"/;
/** Far more than any opening. Text that is longer and has none is not streamed. */
const LONGEST_OPENING = 256;
/** A run of plain characters, or one whole escape. Half of a surrogate pair waits for the other. */
const UNIT = /[^"\\]+|\\u[dD][89abAB]\w\w(?:\\u\w{4}|(?=[^\\]|\\[^u]))|\\u(?![dD][89abAB])\w{4}|\\[^u]/y;

function decoded(unit: string): string {
  try {
    return unit.startsWith('\\') ? JSON.parse(`"${unit}"`) : unit;
  } catch {
    return unit;
  }
}

/** A custom tool's free text, read from the arguments `{"input": "…"}` while the model writes them. */
export class CustomInput {
  private unread = '';
  private isOpen = false;

  /** The text that these characters complete. */
  push(text: string): string {
    this.unread += text;
    if (!this.isOpen) {
      const opening = OPENING.exec(this.unread.slice(0, LONGEST_OPENING));
      if (!opening) return '';
      this.unread = this.unread.slice(opening[0].length);
      this.isOpen = true;
    }
    let [input, done] = ['', 0];
    UNIT.lastIndex = 0;
    for (let unit = UNIT.exec(this.unread); unit; unit = UNIT.exec(this.unread)) {
      input += decoded(unit[0]);
      done = UNIT.lastIndex;
    }
    this.unread = this.unread.slice(done);
    return input;
  }

  /** The rest. Arguments of another shape give their one string, or else themselves. */
  end(): string {
    if (this.isOpen) return this.unread.startsWith('"') ? '' : this.unread;
    try {
      const value = JSON.parse(this.unread);
      const strings = typeof value === 'string' ? [value] : Object.values(value);
      if (typeof value.input === 'string') return value.input;
      return strings.length === 1 && typeof strings[0] === 'string' ? strings[0] : this.unread;
    } catch {
      return this.unread;
    }
  }
}
