import { hash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import {
  type ConstraintRequest,
  type DialectSource,
  paramOfFormat,
  type ResponseFormat,
  type Unenforced,
} from '../../dialects/contract.js';
import { invalidValue, limitExceeded, type RequestError } from '../errors.js';
import { JobThread, Overrun } from '../job-thread.js';
import { DEFAULT_LIMITS } from '../limits.js';
import type { Written, WrittenGrammar } from './thread.js';

/** A grammar's size is bounded, and is rarely over 100 kB. */
const CACHED_GRAMMARS = 64;

const FLAG = '--grammar-timeout';

export interface Grammar {
  text: string;
  /** Never empty. */
  unenforced?: Unenforced[];
  /** What writing it has left of the time limit. */
  compileMs: number;
  /** The request's field that it comes from. */
  param: string;
  /** The refusal for one that takes longer. */
  overdue(): RequestError;
}

/** For a model that has no chat template. */
const NO_DIALECT: DialectSource = { template: '', addedTokens: [], ignoresTools: false };

const paramOf = ({ responseFormat }: ConstraintRequest): string =>
  responseFormat ? paramOfFormat(responseFormat) : 'tools';

function overrun(request: ConstraintRequest, clause: string): RequestError {
  const param = paramOf(request);
  return limitExceeded(param, `The grammar for ${param} ${clause}. Simplify the schema.`);
}

/**
 * Writes grammars off the main thread, which starts with the first of them: a large schema takes seconds. An agent
 * sends the same tools in every turn, so recent grammars are kept.
 */
export class GrammarWriter {
  private readonly thread: JobThread<ConstraintRequest, Written>;
  private readonly cache = new LRUCache<string, WrittenGrammar>({ max: CACHED_GRAMMARS });

  constructor(
    source = NO_DIALECT,
    private readonly limitMs = DEFAULT_LIMITS.grammarTimeoutMs,
  ) {
    this.thread = new JobThread('turn/grammar/thread.js', source, { ms: limitMs, flag: FLAG });
  }

  async write(request: ConstraintRequest, signal: AbortSignal): Promise<Grammar> {
    const tools = request.tools.map(({ name, strict, parameters }) => ({ name, strict, parameters }));
    const order = { ...request, tools };
    const key = hash(
      'sha256',
      JSON.stringify(order, (_key, value) => (typeof value === 'bigint' ? { bigint: String(value) } : value)),
    );
    const { grammar, unenforced, ms } = this.cache.get(key) ?? (await this.writeAnew(order, signal));
    this.cache.set(key, { grammar, unenforced, ms: 0 });
    return {
      text: grammar,
      unenforced: unenforced.length > 0 ? unenforced : undefined,
      param: paramOf(order),
      compileMs: Math.max(1, Math.round(this.limitMs - ms)),
      overdue: () => overrun(order, `did not compile within the limit of ${this.limitMs / 1000} s (${FLAG})`),
    };
  }

  close(): void {
    this.thread.close();
  }

  /** The grammar of a raw prompt's continuation. */
  writeRaw(responseFormat: ResponseFormat, signal: AbortSignal): Promise<Grammar> {
    return this.write(
      { tools: [], toolChoice: 'none', parallelToolCalls: true, preamble: '', responseFormat, raw: true },
      signal,
    );
  }

  private async writeAnew(order: ConstraintRequest, signal: AbortSignal): Promise<WrittenGrammar> {
    const written = await this.thread.run(order, signal).catch((error: unknown) => {
      throw error instanceof Overrun ? overrun(order, error.message) : error;
    });
    if ('refusal' in written) throw invalidValue(written.param, written.refusal);
    return written;
  }
}
