/** One conversation: its commands, its messages and the replies as they stream. */
import { messageOf } from '../../turn/errors.js';
import type { Client } from '../client.js';
import { Display, describeTimings, type Style } from './display.js';
import { type Input, lineInput, singleInput, TerminalInput } from './input.js';

export interface ChatSetup {
  client: Client;
  /** The fields of every request. */
  settings: object;
  opening: object[];
  /** Drops what the server keeps of the conversation. */
  reset(): Promise<unknown>;
  /** With it, the chat is this one message. */
  prompt?: string;
}

type Mode = 'terminal' | 'lines' | 'prompt';

/** What goes to standard error. A program that feeds lines finds the end of each reply by its note, so that stays. */
const ASIDE: Record<Mode, Style[]> = { terminal: ['note'], lines: [], prompt: ['note', 'reasoning'] };

const HELP = `/reset   starts the conversation over; so does /clear
/bye     leaves; so do /exit and Ctrl-D
/help    shows this
Ctrl-C stops a reply. A pasted block is one message, which Enter sends.`;

interface Reply {
  role: 'assistant';
  content: string;
  reasoning_content: string;
  tool_calls: { id?: string; type: 'function'; function: { name: string; arguments: string } }[];
}

export class Chat {
  private readonly mode: Mode;
  private readonly display: Display;
  private readonly input: Input;
  private running: AbortController | undefined;
  private messages: object[] = [];

  constructor(private readonly setup: ChatSetup) {
    const { prompt } = setup;
    if (prompt !== undefined) [this.mode, this.input] = ['prompt', singleInput(prompt)];
    else if (!process.stdin.isTTY || !process.stdout.isTTY) [this.mode, this.input] = ['lines', lineInput()];
    else [this.mode, this.input] = ['terminal', new TerminalInput(() => this.stopReply())];
    this.display = new Display(ASIDE[this.mode]);
  }

  /** Ends with the input, on a command to leave, or when `signal` fires. */
  async run(model: string, signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => {
      this.stopReply();
      this.input.close();
    });
    if (this.mode === 'terminal') this.display.note(`${model}. /help lists the commands, and /bye leaves`);
    try {
      while (!signal.aborted) {
        const message = await this.input.ask('> ');
        if (message === undefined || signal.aborted) break;
        const command = this.mode === 'prompt' ? '' : message.trimEnd();
        if (command === '/bye' || command === '/exit') break;
        if (!(await this.obey(command)) && message.trim() !== '') await this.exchange(message);
      }
    } finally {
      this.input.close();
    }
  }

  /** False if it is no command. */
  private async obey(command: string): Promise<boolean> {
    if (command === '/help' || command === '/?') {
      this.display.begin('note', HELP);
      this.display.endLine();
    } else if (command === '/reset' || command === '/clear') {
      this.messages = [];
      await this.setup.reset();
      this.display.note('the conversation starts over');
    } else if (this.mode === 'terminal' && /^\/[a-z]+$/.test(command)) {
      this.display.note(`${command} is no command: see /help. To send it, put a space before it`);
    } else return false;
    return true;
  }

  /** False if no reply is running. */
  private stopReply(): boolean {
    this.running?.abort();
    return this.running !== undefined;
  }

  /** The user's message, and then replies for as long as they make calls. A failure takes all of it back. */
  private async exchange(content: string): Promise<void> {
    const before = this.messages.length;
    this.messages.push({ role: 'user', content });
    try {
      for (let reply = await this.reply(); reply.tool_calls.length > 0; reply = await this.reply()) {
        for (const call of reply.tool_calls) {
          const result = await this.input.ask(`result of ${call.function.name}> `);
          if (result === undefined) return;
          this.messages.push({ role: 'tool', tool_call_id: call.id, content: result });
        }
      }
    } catch (error) {
      this.messages.length = before;
      this.display.endLine();
      process.stderr.write(`rekindle: ${messageOf(error)}\n`);
      if (this.mode !== 'terminal') process.exitCode = 1;
    }
  }

  private async reply(): Promise<Reply> {
    const { display } = this;
    const reply: Reply = { role: 'assistant', content: '', reasoning_content: '', tool_calls: [] };
    const body = { ...this.setup.settings, messages: [...this.setup.opening, ...this.messages] };
    this.running = new AbortController();
    const { signal } = this.running;
    try {
      for await (const { choices, timings } of this.setup.client.stream(body, signal)) {
        const { content, reasoning_content: reasoning, tool_calls: calls = [] } = choices[0]?.delta ?? {};
        if (reasoning) display.add('reasoning', reasoning, '(thinking) ');
        if (content) display.add('answer', content);
        reply.reasoning_content += reasoning ?? '';
        reply.content += content ?? '';
        for (const { index, id, function: part } of calls) {
          if (part.name) display.begin('call', `(call) ${part.name} `);
          const call = reply.tool_calls[index] ?? { id, type: 'function', function: { name: '', arguments: '' } };
          call.function.name += part.name ?? '';
          call.function.arguments += part.arguments ?? '';
          reply.tool_calls[index] = call;
          display.add('call', part.arguments ?? '');
        }
        if (choices[0]?.finish_reason === 'length') display.note('the reply reached its token limit');
        if (timings) display.note(describeTimings(timings));
      }
    } catch (error) {
      if (!signal.aborted) throw error;
      reply.tool_calls = [];
      display.note('stopped');
    } finally {
      this.running = undefined;
    }
    this.messages.push(reply);
    return reply;
  }
}
