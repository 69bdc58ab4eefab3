/** One grammar thread, as the pool sees it. */
import { Worker } from 'node:worker_threads';
import { LRUCache } from 'lru-cache';
import { compiledPath } from '../../paths.js';
import { Thread } from '../../thread.js';
import { GrammarError, GrammarOverdue, type Matcher } from './contract.js';
import type { Answer, Command, PackedVocabulary } from './protocol.js';

const program = compiledPath('worker/grammar/thread-main.js');

/** A compiled grammar takes 32 KiB for each state that allows many tokens, so a few MiB in all. */
const cachedGrammars = 32;

export class GrammarThread extends Thread<Command, Answer> {
  compiling: string | undefined;
  private matchers = 0;
  private nextId = 0;
  private readonly ready = this.nextAnswer();
  /** By structural tag. */
  private readonly grammars = new LRUCache<string, number>({
    max: cachedGrammars,
    dispose: (grammar) => this.tell({ kind: 'forget', grammar }),
  });

  /** `onChange` is called when the thread may have become idle, or has ended. */
  constructor(
    vocabulary: PackedVocabulary,
    private readonly onChange: () => void,
  ) {
    super(new Worker(program, { workerData: vocabulary, execArgv: [] }), onChange);
  }

  get idle(): boolean {
    return this.compiling === undefined && this.matchers === 0;
  }

  has(structuralTag: string): boolean {
    return this.grammars.has(structuralTag);
  }

  /** Only for an idle thread: it is stopped if this fails, since a throw leaves XGrammar's stack damaged. */
  async compile(structuralTag: string, limitMs: number): Promise<void> {
    this.compiling = structuralTag;
    try {
      await this.ready;
      const reason = (): Error =>
        new GrammarOverdue(`the grammar took more than ${limitMs / 1000} s to compile; simplify the schema`);
      const grammar = this.nextId++;
      const { error } = await this.ask({ kind: 'compile', grammar, structuralTag }, { ms: limitMs, reason });
      if (error !== undefined) throw new GrammarError(`the grammar is invalid: ${error}`);
      this.grammars.set(structuralTag, grammar);
    } catch (error) {
      void this.stop();
      throw error;
    } finally {
      this.compiling = undefined;
    }
  }

  open(structuralTag: string): Matcher {
    const grammar = this.grammars.get(structuralTag) as number;
    const matcher = this.nextId++;
    this.matchers++;
    this.tell({ kind: 'open', grammar, matcher });
    let released = false;
    const masksAlong: Matcher['masksAlong'] = async (accepted, draft) => {
      const { masks, error } = await this.ask({ kind: 'mask', matcher, accepted, draft });
      if (!masks) throw new Error(error);
      return masks;
    };
    return {
      nextMask: async (accepted) => (await masksAlong(accepted, []))[0] as Int32Array,
      masksAlong,
      rollBack: (count) => this.tell({ kind: 'rollBack', matcher, count }),
      release: () => {
        if (released) return;
        released = true;
        this.tell({ kind: 'release', matcher });
        this.matchers--;
        this.onChange();
      },
    };
  }
}
