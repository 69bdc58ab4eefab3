/** Many clients at once, whose replies are compared with those that the server gave while it had only one. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Json, type Manner, type Reply, send, Unavailable } from './client.js';
import { type Draw, runJob, seeded } from './jobs.js';

/** A request that is open for this long hangs. */
const DEADLINE_MS = 90_000;
const RETRY_MS = 100;

/** The options of a tiny model. Its sliding window makes two groups of pages. */
export const SOAK_MODEL = { width: 32, ffnWidth: 64, heads: 2, kvHeads: 1, headSize: 32, window: 37 };

export interface Tally {
  sent: number;
  answered: number;
  /** Answered, and equal to a known reply. */
  compared: number;
  /** Answered with the refusal that they asked for. */
  refused: number;
  cancelled: number;
  unavailable: number;
  /** Wrong replies, hangs and any other error. */
  faults: string[];
}

class Cancelled extends Error {}

export class Load {
  readonly tally: Tally = { sent: 0, answered: 0, compared: 0, refused: 0, cancelled: 0, unavailable: 0, faults: [] };
  /** The replies of a job, by its seed. */
  private readonly known: string[][] = [];
  private freshSeed = 1_000_000;

  constructor(private readonly url: string) {}

  async learn(jobs: number): Promise<void> {
    for (let seed = 0; seed < jobs; seed++) {
      const texts: string[] = [];
      await runJob(seed, async (path, body, manner) => {
        const reply = await send(this.url + path, body, AbortSignal.timeout(DEADLINE_MS), manner);
        texts.push(reply.text);
        return reply;
      });
      this.known.push(texts);
    }
    if (new Set(this.known.map(String)).size < jobs / 2) throw new Error('the replies are too alike to tell apart');
  }

  /** One job in four is new to the server, and one request in eight is cancelled unless it is done by then. */
  async run(clients: number, goesOn: () => boolean): Promise<void> {
    const client = async (draw: Draw): Promise<void> => {
      while (goesOn()) {
        const seed = draw(4) === 0 ? this.freshSeed++ : draw(this.known.length);
        const expected = [...(this.known[seed] ?? [])];
        await runJob(seed, (path, body, manner) => this.ask(path, body, manner, expected.shift(), draw)).catch(
          (error) => this.count(error, seed),
        );
      }
    };
    await Promise.all(Array.from({ length: clients }, (_, index) => client(seeded(index + this.tally.sent))));
  }

  private async ask(
    path: string,
    body: Json,
    manner: Manner | undefined,
    expected: string | undefined,
    draw: Draw,
  ): Promise<Reply> {
    const cancels = draw(8) === 0;
    const leave = new AbortController();
    const timer = setTimeout(() => leave.abort(), cancels ? draw(2 ** (1 + draw(10))) : DEADLINE_MS);
    const wrong = (text: string): Error => new Error(`${path} gave ${JSON.stringify([text, expected])}`);
    this.tally.sent++;
    let reply: Reply;
    try {
      reply = await send(this.url + path, body, leave.signal, manner);
    } catch (error) {
      if (leave.signal.aborted) throw cancels ? new Cancelled() : new Error(`${path} hangs`);
      throw error instanceof Unavailable && expected?.startsWith(error.text) === false ? wrong(error.text) : error;
    } finally {
      clearTimeout(timer);
    }
    if (expected !== undefined && reply.text !== expected) throw wrong(reply.text);
    this.tally.answered++;
    if (manner?.refusal) this.tally.refused++;
    if (expected !== undefined) this.tally.compared++;
    return reply;
  }

  private async count(error: unknown, seed: number): Promise<void> {
    if (error instanceof Cancelled) return void this.tally.cancelled++;
    if (error instanceof Unavailable) this.tally.unavailable++;
    else this.tally.faults.push(`job ${seed}: ${error} ${(error as Error).cause ?? ''}`);
    await sleep(RETRY_MS);
  }
}
