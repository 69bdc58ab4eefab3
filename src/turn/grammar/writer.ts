import { hash } from 'node:crypto';
import type { ConstraintRequest, DialectSource } from '../../dialects/contract.js';
import { invalidValue, limitExceeded } from '../errors.js';
import { JobThread, Overrun } from '../job-thread.js';
import type { Written } from './thread.js';

const LIMIT_MS = 10_000;
/** A grammar's size is bounded, and is rarely over 100 kB. */
const CACHED_GRAMMARS = 64;

/**
 * Writes grammars off the main thread, which starts with the first of them: a large schema takes seconds. An agent
 * sends the same tools in every turn, so recent grammars are kept.
 */
export class GrammarWriter {
  private readonly thread: JobThread<ConstraintRequest, Written>;
  /** The least recently used first. */
  private readonly cache = new Map<string, string>();

  constructor(source: DialectSource) {
    this.thread = new JobThread('turn/grammar/thread.js', source, { ms: LIMIT_MS });
  }

  async write(request: ConstraintRequest, signal: AbortSignal): Promise<string> {
    const tools = request.tools.map(({ name, strict, parameters }) => ({ name, strict, parameters }));
    const order = { ...request, tools };
    const key = hash('sha256', JSON.stringify(order));
    const grammar = this.cache.get(key) ?? (await this.writeAnew(order, signal));
    this.cache.delete(key);
    this.cache.set(key, grammar);
    if (this.cache.size > CACHED_GRAMMARS) this.cache.delete(this.cache.keys().next().value as string);
    return grammar;
  }

  private async writeAnew(order: ConstraintRequest, signal: AbortSignal): Promise<string> {
    const written = await this.thread.run(order, signal).catch((error: unknown) => {
      if (!(error instanceof Overrun)) throw error;
      const param = order.responseFormat ? 'response_format' : 'tools';
      throw limitExceeded(param, `The grammar for ${param} ${error.message}. Simplify the schema.`);
    });
    if ('refusal' in written) throw invalidValue(written.param, written.refusal);
    return written.grammar;
  }
}
