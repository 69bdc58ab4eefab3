/** Where a chat's messages come from. */
import { createInterface, emitKeypressEvents, type Interface, type Key } from 'node:readline';
import { PassThrough } from 'node:stream';

export interface Input {
  /** Undefined once the input has ended. */
  ask(prompt: string): Promise<string | undefined>;
  close(): void;
}

/** Each line of standard input is a message. */
export function lineInput(): Input {
  const reader = createInterface({ input: process.stdin });
  const lines = reader[Symbol.asyncIterator]();
  return { ask: async () => (await lines.next()).value, close: () => reader.close() };
}

export function singleInput(message: string): Input {
  const messages = [message];
  return { ask: async () => messages.shift(), close: () => {} };
}

/** In this mode a terminal marks the start and the end of what is pasted. */
const bracketedPaste = (isOn: boolean): string => `\x1b[?2004${isOn ? 'h' : 'l'}`;

/** Readline edits one line, so a pasted block stands in it as a label, and takes the label's place when it is sent. */
export class TerminalInput implements Input {
  private readonly editor: Interface;
  private readonly lines: AsyncIterator<string>;
  /** Readline gets its keys from here. It also sets the mode here, when it starts, closes or is suspended. */
  private readonly keys = Object.assign(new PassThrough(), {
    setRawMode(isRaw: boolean): void {
      process.stdin.setRawMode(isRaw);
      process.stdout.write(bracketedPaste(isRaw));
    },
  });
  private readonly blocks = new Map<string, string>();
  private pasting: string | undefined;
  private hasEnded = false;

  /** `interrupt` gets each Ctrl-C first, and says whether it has stopped something. */
  constructor(interrupt: () => boolean) {
    const { stdin, stdout } = process;
    const editor = createInterface({ input: this.keys, output: stdout, terminal: true, historySize: 1000 });
    this.editor = editor;
    this.lines = editor[Symbol.asyncIterator]();
    emitKeypressEvents(stdin);
    stdin.on('keypress', this.take);
    // A terminal that has hung up ends, and then fails to change its mode.
    for (const event of ['end', 'error']) stdin.on(event, () => this.close());
    editor.on('SIGINT', () => {
      if (interrupt()) return;
      if (editor.line === '') return this.close();
      editor.write(null, { ctrl: true, name: 'e' });
      editor.write(null, { ctrl: true, name: 'u' });
    });
    editor.on('close', () => {
      this.hasEnded = true;
      stdin.off('keypress', this.take).pause();
    });
  }

  async ask(prompt: string): Promise<string | undefined> {
    if (!this.hasEnded) {
      this.editor.setPrompt(prompt);
      this.editor.prompt(true);
    }
    const { value: line } = await this.lines.next();
    if (line === undefined) process.stdout.write('\n');
    return line?.replace(/\[paste \d+: \d+ lines?\]/g, (label: string) => this.blocks.get(label) ?? label);
  }

  close(): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.editor.close();
  }

  private readonly take = (text: string | undefined, key: Key): void => {
    // Ctrl-C is the way out of a paste whose end was lost.
    if (key.sequence === '\x03') this.pasting = undefined;
    if (key.name === 'paste-start') this.pasting ??= '';
    else if (key.name === 'paste-end') this.insertPasted();
    else if (this.pasting !== undefined) this.pasting += key.sequence;
    else this.keys.emit('keypress', text, key);
  };

  private insertPasted(): void {
    // A terminal sends a pasted line break as it sends the Enter key.
    const text = (this.pasting ?? '').replace(/\r\n?/g, '\n');
    this.pasting = undefined;
    this.editor.write(/\p{Cc}/u.test(text) ? this.labelOf(text) : text);
  }

  private labelOf(text: string): string {
    const count = text.replace(/\n$/, '').split('\n').length;
    const label = `[paste ${this.blocks.size + 1}: ${count} ${count === 1 ? 'line' : 'lines'}]`;
    this.blocks.set(label, text);
    return label;
  }
}
