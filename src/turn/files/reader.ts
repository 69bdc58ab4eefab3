/** Puts the text of a conversation's files into its messages. One that cannot be read becomes a note, or a refusal. */
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { GivenFile, Message, TextMessage, ToolResult } from '../conversation.js';
import { cancelled, RequestError } from '../errors.js';
import { JobFailure, JobThread, Overrun } from '../job-thread.js';
import type { Limits } from '../limits.js';
import { Lock } from '../lock.js';
import { framed, noteFor } from './wording.js';

/** `flaw` is a clause that says why there is no text. */
type Reading = { text: string } | { flaw: string; isOverrun?: boolean };

/** The reading time that a request has left. */
interface Allowance {
  ms: number;
}

/** Roughly what an entry of the cache takes, apart from its text. */
const ENTRY_SIZE = 256;

/** Each text becomes a paragraph at its file's place, and the images behind it move along. */
function withTexts(message: TextMessage | ToolResult, texts: string[]): Message {
  const { content: given, files = [], images } = message;
  let [content, done] = ['', 0];
  const shifts: number[] = [];
  for (const [at, { offset, imagesBefore }] of files.entries()) {
    while (shifts.length < imagesBefore) shifts.push(content.length - done);
    content += given.slice(done, offset);
    done = offset;
    const textFollows = (files[at + 1]?.offset ?? given.length) > offset;
    content += `${content === '' ? '' : '\n\n'}${texts[at]}${textFollows ? '\n\n' : ''}`;
  }
  const moved = images?.map((image, at) => ({
    ...image,
    offset: image.offset + (shifts[at] ?? content.length - done),
  }));
  return { ...message, content: content + given.slice(done), images: moved, files: undefined };
}

export class FileReader {
  /** By digest. It holds as much text as one request may have, so that no history is read twice. */
  private readonly readings: LRUCache<string, Reading>;
  private readonly thread: JobThread<string, string>;
  /** A request is not charged for its wait behind the files of others. */
  private readonly oneAtATime = new Lock();
  private users = 0;

  constructor(private readonly limits: Pick<Limits, 'bodyBytes' | 'fileBytes' | 'fileTimeoutMs'>) {
    const sizeCalculation = (reading: Reading): number => ENTRY_SIZE + ('text' in reading ? reading.text.length : 0);
    this.readings = new LRUCache({ maxSize: limits.bodyBytes, sizeCalculation });
    const limit = { ms: limits.fileTimeoutMs, flag: '--file-timeout' };
    this.thread = new JobThread('turn/files/thread.js', limits.fileBytes, limit);
  }

  async inline(messages: Message[], signal: AbortSignal): Promise<Message[]> {
    this.users++;
    try {
      return await this.inlineAll(messages, signal);
    } finally {
      // WebAssembly gives its memory back only when the thread ends.
      if (--this.users === 0) this.thread.close();
    }
  }

  private async inlineAll(messages: Message[], signal: AbortSignal): Promise<Message[]> {
    const lastOf = (wanted: string): number => messages.findLastIndex(({ role }) => role === wanted);
    const [lastReply, lastUser] = [lastOf('assistant'), lastOf('user')];
    const firstTurn = messages.findIndex(({ role }) => role !== 'system');
    const inlined = [...messages];
    // The newest files have their own time, so that a slow history cannot get them refused.
    const [forNewest, forHistory] = [{ ms: this.limits.fileTimeoutMs }, { ms: this.limits.fileTimeoutMs }];
    let room = this.limits.bodyBytes;
    for (const [index, message] of messages.entries()) {
      if (message.role === 'assistant' || !message.files) continue;
      // Clients resend their history and cannot change a tool's result, so a refusal there would fail every later turn.
      const isNewest = message.role !== 'tool' && index > lastReply && (index >= lastUser || index < firstTurn);
      const texts: string[] = [];
      for (const file of message.files) {
        let reading = await this.read(file, isNewest, isNewest ? forNewest : forHistory, signal);
        if ('text' in reading && reading.text.length > room) {
          reading = { flaw: `the files have over ${this.limits.bodyBytes} characters together (--max-body-bytes)` };
        }
        if ('text' in reading) room -= reading.text.length;
        else if (isNewest) {
          const cause = `The ${file.noun} at ${file.param} is refused: ${reading.flaw}.`;
          throw new RequestError(400, file.code ?? 'invalid_file', cause, file.param);
        }
        texts.push('text' in reading ? framed(file, reading.text) : noteFor(file, reading.flaw));
      }
      inlined[index] = withTexts(message, texts);
    }
    return inlined;
  }

  private async read(
    { data, flaw }: GivenFile,
    isNewest: boolean,
    allowance: Allowance,
    signal: AbortSignal,
  ): Promise<Reading> {
    if (flaw) return { flaw };
    if (signal.aborted) throw cancelled();
    const digest = createHash('sha256').update(data).digest('base64');
    const known = this.readings.get(digest);
    // An overrun may have come from a busy machine, so a file that is sent anew gets another try.
    if (known && !(isNewest && 'flaw' in known && known.isOverrun)) return known;
    if (allowance.ms <= 0) {
      return { flaw: `the files before it took over ${this.limits.fileTimeoutMs / 1000} s to read (--file-timeout)` };
    }
    const release = await this.oneAtATime.acquire(signal);
    const start = performance.now();
    const reading = await this.thread
      .run(data, signal)
      .finally(release)
      .then(
        (text): Reading => ({ text }),
        (error): Reading => {
          if (error instanceof Overrun) return { flaw: `reading it ${error.message}`, isOverrun: true };
          if (error instanceof JobFailure) return { flaw: error.message };
          throw error;
        },
      );
    allowance.ms -= performance.now() - start;
    this.readings.set(digest, reading);
    return reading;
  }
}
