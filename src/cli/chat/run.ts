import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createInterface, type Interface } from 'node:readline';
import { messageOf } from '../../turn/errors.js';
import { Client } from './client.js';
import { Display, describeTimings } from './display.js';

export interface ChatFlags {
  url: string;
  uds?: string;
  apiKey?: string;
  system?: string;
  tools?: string;
  session?: string;
  temperature?: number;
  maxTokens?: number;
  reasoningEffort?: string;
}

interface Reply {
  role: 'assistant';
  content: string;
  reasoning_content: string;
  tool_calls: { id?: string; type: 'function'; function: { name: string; arguments: string } }[];
}

function readTools(path: string | undefined): unknown {
  try {
    return path === undefined ? undefined : JSON.parse(readFileSync(path, 'utf8').replace(/^\uFEFF/, ''));
  } catch (error) {
    throw new Error(`cannot read --tools: ${messageOf(error)}`);
  }
}

class Chat {
  private readonly display = new Display(process.stdout);
  private readonly isInteractive = process.stdin.isTTY && process.stdout.isTTY;
  private readonly terminal: Interface;
  private readonly lines: AsyncIterator<string>;
  private inputEnded = false;
  private running: AbortController | undefined;
  private messages: object[] = [];

  constructor(
    private readonly client: Client,
    private readonly settings: object,
    private readonly sessionPath: string,
    private readonly opening: object[],
  ) {
    this.terminal = createInterface({ input: process.stdin, output: this.isInteractive ? process.stdout : undefined });
    this.terminal.on('SIGINT', () => (this.running ? this.running.abort() : this.terminal.close()));
    this.terminal.on('close', () => {
      this.inputEnded = true;
    });
    this.lines = this.terminal[Symbol.asyncIterator]();
  }

  async run(model: string): Promise<void> {
    if (this.isInteractive) this.display.note(`${model}. /reset starts over, Ctrl-C stops a reply, /exit leaves`);
    for (let line = await this.ask('> '); line !== undefined && line !== '/exit'; line = await this.ask('> ')) {
      if (line === '/reset') {
        this.messages = [];
        await this.client.json('POST', `${this.sessionPath}/reset`);
        this.display.note('the conversation starts over');
      } else if (line.trim() !== '') await this.exchange(line);
    }
    this.terminal.close();
  }

  private async ask(prompt: string): Promise<string | undefined> {
    if (this.isInteractive && !this.inputEnded) {
      this.terminal.setPrompt(prompt);
      this.terminal.prompt();
    }
    return (await this.lines.next()).value;
  }

  /** The user's message, and then replies for as long as they make calls. A failure takes all of it back. */
  private async exchange(content: string): Promise<void> {
    const before = this.messages.length;
    this.messages.push({ role: 'user', content });
    try {
      for (let reply = await this.reply(); reply.tool_calls.length > 0; reply = await this.reply()) {
        for (const call of reply.tool_calls) {
          const result = await this.ask(`result of ${call.function.name}> `);
          if (result === undefined) return;
          this.messages.push({ role: 'tool', tool_call_id: call.id, content: result });
        }
      }
    } catch (error) {
      this.messages.length = before;
      this.display.endLine();
      process.stderr.write(`rekindle: ${messageOf(error)}\n`);
      if (!this.isInteractive) process.exitCode = 1;
    }
  }

  private async reply(): Promise<Reply> {
    const { display } = this;
    const reply: Reply = { role: 'assistant', content: '', reasoning_content: '', tool_calls: [] };
    const body = { ...this.settings, messages: [...this.opening, ...this.messages] };
    this.running = new AbortController();
    const { signal } = this.running;
    try {
      for await (const { choices, timings } of this.client.stream(body, signal)) {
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

export async function runChat(flags: ChatFlags): Promise<void> {
  const sessionId = flags.session ?? `chat-${randomUUID()}`;
  const sessionPath = `/v1/sessions/${encodeURIComponent(sessionId)}`;
  const settings = {
    session_id: sessionId,
    tools: readTools(flags.tools),
    temperature: flags.temperature,
    max_tokens: flags.maxTokens,
    reasoning_effort: flags.reasoningEffort,
  };
  const client = new Client({ ...flags, apiKey: flags.apiKey ?? process.env.REKINDLE_API_KEY });
  const models = await client.json<{ data: { id: string }[] }>('GET', '/v1/models');
  const opening = flags.system === undefined ? [] : [{ role: 'system', content: flags.system }];
  await new Chat(client, settings, sessionPath, opening).run(models.data[0]?.id ?? 'no model');
  // A server that has gone has no session left to delete.
  if (flags.session === undefined) await client.json('DELETE', sessionPath).catch(() => {});
}
