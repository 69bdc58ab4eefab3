/**
 * A pool of grammar threads. XGrammar cannot move a compiled grammar between threads, so matchers run where their
 * grammar was compiled, and a thread compiles only while it has no matchers. Killing it then harms no request.
 */
import type { GrammarLimits, Grammars, GrammarVocabulary, Matcher } from './contract.js';
import { type PackedVocabulary, pack } from './protocol.js';
import { GrammarThread } from './thread.js';

/** After this long without a change, all idle threads but the most recently used give their memory back. */
const idleMs = 60_000;

interface Request {
  structuralTag: string;
  compileMs: number;
  resolve(matcher: Matcher): void;
  reject(reason: unknown): void;
}

class GrammarPool implements Grammars {
  private vocabulary: PackedVocabulary | undefined;
  /** The most recently used last. */
  private threads: GrammarThread[] = [];
  private readonly waiting = new Set<Request>();
  private sweeper: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly loadVocabulary: () => GrammarVocabulary,
    private readonly limits: Required<GrammarLimits>,
  ) {}

  async open(structuralTag: string, signal?: AbortSignal, compileMs = this.limits.compileMs): Promise<Matcher> {
    signal?.throwIfAborted();
    if (this.closed) throw new Error('the grammars have been closed');
    this.vocabulary ??= pack(this.loadVocabulary());
    let abort = (): void => {};
    try {
      return await new Promise<Matcher>((resolve, reject) => {
        const request = { structuralTag, compileMs, resolve, reject };
        // Its compilation goes on, for the cache: a client that gives up usually tries again.
        abort = () => this.waiting.delete(request) && reject(signal?.reason);
        signal?.addEventListener('abort', abort);
        this.waiting.add(request);
        this.schedule();
      });
    } finally {
      signal?.removeEventListener('abort', abort);
    }
  }

  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.sweeper);
    this.refuse(() => true, new Error('the grammars have been closed'));
    await Promise.all(this.threads.map((thread) => thread.stop()));
  }

  private schedule(): void {
    if (this.closed) return;
    this.threads = this.threads.filter(({ alive }) => alive);
    const uncompiled = new Map<string, number>();
    for (const request of this.waiting) {
      const { structuralTag } = request;
      // A thread that is compiling would not answer, and may be killed.
      const thread = this.threads.find(
        (candidate) => candidate.has(structuralTag) && candidate.compiling === undefined,
      );
      if (thread) {
        this.waiting.delete(request);
        this.threads = [...this.threads.filter((other) => other !== thread), thread];
        request.resolve(thread.open(structuralTag));
      } else if (!this.threads.some(({ compiling }) => compiling === structuralTag)) {
        uncompiled.set(structuralTag, request.compileMs);
      }
    }
    for (const [structuralTag, compileMs] of uncompiled) this.compile(structuralTag, compileMs);
    clearTimeout(this.sweeper);
    this.sweeper = setTimeout(() => this.sweep(), idleMs).unref();
  }

  /** Does nothing while all threads are in use. */
  private compile(structuralTag: string, compileMs: number): void {
    let thread = this.threads.find(({ idle }) => idle);
    if (!thread && this.threads.length < this.limits.threads) {
      thread = new GrammarThread(this.vocabulary as PackedVocabulary, () => setImmediate(() => this.schedule()));
      this.threads.push(thread);
    }
    thread
      ?.compile(structuralTag, compileMs)
      .catch((error) => this.refuse((request) => request.structuralTag === structuralTag, error))
      .finally(() => this.schedule());
  }

  private refuse(concerns: (request: Request) => boolean, reason: unknown): void {
    for (const request of this.waiting) if (concerns(request) && this.waiting.delete(request)) request.reject(reason);
  }

  private sweep(): void {
    for (const thread of this.threads.slice(0, -1)) if (thread.idle) void thread.stop();
  }
}

/** Costs nothing until the first grammar is opened. */
export function createGrammars(loadVocabulary: () => GrammarVocabulary, limits: GrammarLimits = {}): Grammars {
  return new GrammarPool(loadVocabulary, { compileMs: limits.compileMs ?? 10_000, threads: limits.threads ?? 8 });
}
