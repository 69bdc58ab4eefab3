/** Transcripts beside the saved KV, whose budget covers them. docs/saved-kv.md describes the format. */

import { createHash, randomBytes } from 'node:crypto';
import { mkdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { startTimer } from '../../time-limit.js';
import { messageOf } from '../errors.js';
import { Transcript } from './transcript.js';

const MAGIC = 'rekindle-transcript';
export const TRANSCRIPT_VERSION = 1;
const QUIET_MS = 60_000;
const READ_MS = 5000;
/** Files that are open at once for one request. */
const READERS = 8;

const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');

/** It is a cache, so no call fails: the log gets the cause. */
export class TranscriptFiles {
  private readonly fingerprint: string;
  /** For each id, the last of its operations, which run in order. */
  private readonly lines = new Map<string, Promise<unknown>>();
  /** Those that wait for their turn to be written. A newer one takes the place of an older. */
  private readonly unwritten = new Map<string, { transcript: Transcript }>();
  private quietUntil = 0;

  /** `identity` differs between models and templates that cannot use each other's ids. */
  constructor(
    private readonly root: string,
    identity: string,
    private readonly log: Pick<Logger, 'warn'>,
  ) {
    this.fingerprint = sha256(identity).slice(0, 32);
  }

  async read(id: string): Promise<Transcript | undefined> {
    return (await this.readAll([id])).get(id);
  }

  /** A turn does not wait for a disk that has stalled: the ids that were not reached are left out. */
  async readAll(ids: string[]): Promise<Map<string, Transcript | undefined>> {
    const found = new Map<string, Transcript | undefined>();
    if (ids.length === 0) return found;
    const left = [...ids];
    const readOn = async (): Promise<void> => {
      for (let id = left.pop(); id !== undefined; id = left.pop()) found.set(id, await this.load(id));
    };
    await new Promise((resolve) => {
      const stopTimer = startTimer(READ_MS, () =>
        resolve(this.complain(`a transcript was not read in ${READ_MS / 1000} s`)),
      );
      void Promise.all(Array.from({ length: READERS }, readOn))
        .then(resolve)
        .finally(stopTimer);
    });
    left.length = 0;
    return found;
  }

  write(id: string, transcript: Transcript): void {
    const waiting = this.unwritten.get(id);
    if (waiting) {
      waiting.transcript = transcript;
      return;
    }
    const latest = { transcript };
    this.unwritten.set(id, latest);
    void this.inLine(id, 'saved', async () => {
      if (this.unwritten.get(id) === latest) this.unwritten.delete(id);
      const path = this.pathOf(id);
      const temporary = `${path}~${randomBytes(4).toString('hex')}`;
      await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      try {
        await writeFile(temporary, this.encode(id, latest.transcript), { mode: 0o600 });
        await rename(temporary, path);
      } finally {
        await rm(temporary, { force: true });
      }
    });
  }

  /** For every model. */
  async remove(id: string): Promise<void> {
    this.unwritten.delete(id);
    await this.inLine(id, 'removed', () => rm(dirname(this.pathOf(id)), { recursive: true, force: true }));
  }

  async settled(): Promise<void> {
    await Promise.all(this.lines.values());
  }

  private load(id: string): Promise<Transcript | undefined> {
    const path = this.pathOf(id);
    return this.inLine(id, 'read', async () => {
      const status = await stat(path).catch(() => undefined);
      if (!status) return undefined;
      const text = status.isFile() ? await readFile(path, 'utf8') : '';
      try {
        return this.decode(id, text);
      } catch (error) {
        await this.setAside(path, messageOf(error));
        return undefined;
      }
    });
  }

  private pathOf(id: string): string {
    return join(this.root, 'transcripts', sha256(id).slice(0, 32), this.fingerprint);
  }

  private encode(id: string, transcript: Transcript): string {
    const body = JSON.stringify(transcript);
    return `${MAGIC} ${TRANSCRIPT_VERSION} ${this.fingerprint} ${sha256(`${id}\n${body}`)}\n${body}`;
  }

  private decode(id: string, text: string): Transcript {
    const end = text.indexOf('\n');
    const [magic, version, fingerprint, checksum] = text.slice(0, Math.max(0, end)).split(' ', 4);
    const body = text.slice(end + 1);
    if (magic !== MAGIC) throw new Error('it is no transcript');
    if (version !== `${TRANSCRIPT_VERSION}`) throw new Error(`its format is not version ${TRANSCRIPT_VERSION}`);
    if (fingerprint !== this.fingerprint) throw new Error('it is of another model or template');
    if (checksum !== sha256(`${id}\n${body}`)) throw new Error('it does not match its checksum');
    return Transcript.fromJSON(JSON.parse(body));
  }

  /** It stays in the session's folder, so that it goes when the session is deleted. */
  private async setAside(path: string, reason: string): Promise<void> {
    const file = join(dirname(path), `${basename(path)}.set-aside`);
    this.log.warn({ file, reason }, 'transcript_set_aside');
    await rename(path, file);
  }

  private inLine<T>(id: string, verb: string, work: () => Promise<T>): Promise<T | undefined> {
    const done = Promise.resolve(this.lines.get(id))
      .then(work)
      .catch((error) => this.complain(`a transcript cannot be ${verb}: ${messageOf(error)}`))
      .finally(() => this.lines.get(id) === done && this.lines.delete(id));
    this.lines.set(id, done);
    return done;
  }

  private complain(reason: string): undefined {
    if (performance.now() < this.quietUntil) return;
    this.quietUntil = performance.now() + QUIET_MS;
    this.log.warn({ reason }, 'transcript_file_failed');
  }
}
