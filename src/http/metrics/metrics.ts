import { Counter, Histogram, Registry } from 'prom-client';
import type { Library } from '../../library/library.js';
import type { EndedTurn } from '../../turn/activity.js';
import { APIS } from '../../turn/request.js';
import { readings } from './readings.js';

export interface AnsweredRequest {
  method: string;
  /** A route's pattern, and never a path that a client chose. */
  route: string;
  status: number;
}

/** Another program can take the worker's place, and its words must not become labels. */
const REUSE_REASONS = ['new', 'exact_prefix', 'equal', 'mismatch', 'window_evicted', 'snapshot', 'restored'];
const SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 400];
const SPEEDS = [1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10_240];

/** What is counted as it happens. prom-client's default metrics are left out, because they keep a timer running. */
export class Metrics {
  private readonly registry = new Registry();
  private readonly requests = this.counter('http_requests', 'HTTP requests', 'method', 'route', 'status');
  private readonly turns = this.counter('turns', 'Generations that have ended', 'api', 'finish_reason');
  private readonly reuse = this.counter('reuse', 'Prompts, by why no more of them was reused', 'reason');
  private readonly prompt = this.counter('prompt_tokens', 'Tokens of prompts', 'api');
  private readonly cached = this.counter('cached_tokens', 'Tokens of prompts that were reused', 'api');
  private readonly restored = this.counter('restored_tokens', 'Reused tokens that came from the disk', 'api');
  private readonly completion = this.counter('completion_tokens', 'Generated tokens', 'api');
  private readonly drafted = this.counter('drafted_tokens', 'Draft tokens that were checked');
  private readonly accepted = this.counter('accepted_tokens', 'Draft tokens that were right');
  private readonly firstToken = this.histogram('first_token_seconds', 'Time to the first token', SECONDS);
  private readonly queue = this.histogram('queue_seconds', 'The wait for the session and the engine', SECONDS);
  private readonly prefill = this.histogram('prefill_tokens_per_second', "A turn's speed on its prompt", SPEEDS);
  private readonly decode = this.histogram('decode_tokens_per_second', "A turn's speed in its reply", SPEEDS);

  constructor(private readonly namesModels: boolean) {
    if (!namesModels) this.startAtZero({});
  }

  countRequest({ method, route, status }: AnsweredRequest): void {
    this.requests.inc({ method, route, status });
  }

  countTurn(turn: EndedTurn): void {
    const { timings } = turn;
    const model = this.namesModels ? { model: turn.model } : {};
    const api = { ...model, api: turn.api };
    this.turns.inc({ ...api, finish_reason: turn.finish_reason });
    this.completion.inc(api, turn.completion_tokens);
    if (turn.first_token_ms !== null) this.firstToken.observe(model, turn.first_token_ms / 1000);
    if (!timings) return;
    this.reuse.inc({ ...model, reason: REUSE_REASONS.includes(timings.reuse_reason) ? timings.reuse_reason : 'other' });
    this.prompt.inc(api, turn.prompt_tokens);
    this.cached.inc(api, timings.cached_tokens);
    this.restored.inc(api, timings.restored_tokens ?? 0);
    this.drafted.inc(model, timings.drafted_tokens);
    this.accepted.inc(model, timings.accepted_tokens);
    this.queue.observe(model, timings.queue_ms / 1000);
    if (timings.prefill_tokens_per_second > 0) this.prefill.observe(model, timings.prefill_tokens_per_second);
    if (timings.decode_tokens_per_second > 0) this.decode.observe(model, timings.decode_tokens_per_second);
  }

  async scrape(library: Library | undefined): Promise<Response> {
    for (const { entry } of library?.swaps ? library.loaded : []) this.startAtZero({ model: entry.name });
    const all = Registry.merge([this.registry, await readings(library)]);
    return new Response(await all.metrics(), { headers: { 'content-type': all.contentType } });
  }

  /** A series that first appears with a count above 0 would hide that count from `rate()`. */
  private startAtZero(model: { model?: string }): void {
    for (const reason of REUSE_REASONS) this.reuse.inc({ ...model, reason }, 0);
    for (const counter of [this.prompt, this.cached, this.restored, this.completion]) {
      for (const api of APIS) counter.inc({ ...model, api }, 0);
    }
    for (const counter of [this.drafted, this.accepted]) counter.inc(model, 0);
    for (const histogram of this.namesModels ? [] : [this.firstToken, this.queue, this.prefill, this.decode])
      histogram.zero({});
  }

  private counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({
      name: `rekindle_${name}_total`,
      help,
      labelNames: ['model', ...labelNames],
      registers: [this.registry],
    });
  }

  private histogram(name: string, help: string, buckets: number[]): Histogram {
    return new Histogram({
      name: `rekindle_${name}`,
      help,
      buckets,
      labelNames: ['model'],
      registers: [this.registry],
    });
  }
}
