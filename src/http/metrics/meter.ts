import type { Library } from '../../library/library.js';
import type { EndedTurn } from '../../turn/activity.js';
import type { AnsweredRequest, Metrics } from './metrics.js';

const LONGEST_BACKLOG = 1000;

/** Keeps prom-client off the start-up path: it loads at the first scrape, or when enough has been put aside. */
export class Meter {
  private metrics: Metrics | undefined;
  private readonly backlog: ((metrics: Metrics) => void)[] = [];

  /** With `namesModels`, the series of turns have the label `model`. */
  constructor(private readonly namesModels = false) {}

  countTurn(turn: EndedTurn): void {
    this.record((metrics) => metrics.countTurn(turn));
  }

  countRequest(request: AnsweredRequest): void {
    this.record((metrics) => metrics.countRequest(request));
  }

  /** `library` is undefined while the model loads. */
  async scrape(library: Library | undefined): Promise<Response> {
    return (await this.load()).scrape(library);
  }

  private record(change: (metrics: Metrics) => void): void {
    if (this.metrics) change(this.metrics);
    else if (this.backlog.push(change) % LONGEST_BACKLOG === 0) {
      // The next scrape reports a load that keeps failing. Until then only the newest changes are kept.
      this.load().catch(() => this.backlog.splice(0, this.backlog.length - 10 * LONGEST_BACKLOG));
    }
  }

  private async load(): Promise<Metrics> {
    const { Metrics } = await import('./metrics.js');
    this.metrics ??= new Metrics(this.namesModels);
    for (const change of this.backlog.splice(0)) change(this.metrics);
    return this.metrics;
  }
}
