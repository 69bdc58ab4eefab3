/**
 * How much later a warm turn gets its first token while another client's cold prompt is being read.
 *
 *   node dist/bench/fairness.js MODEL [ROUNDS]
 */
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { median } from '../src/cli/bench/measure.js';
import type { RunningTurn } from '../src/turn/activity.js';
import { complete, firstTokenSeconds } from './peer/client.js';
import { rekindle } from './peer/servers.js';
import { randomIds, unending, warmUp } from './peer/works.js';

const COLD_TOKENS = 4000;
const HISTORY_TOKENS = 300;
/** The default on the CPU. */
const STEP_TOKENS = 256;
const NEW_TOKENS = [40, 200, 1000];

const [model, rounds = '3'] = process.argv.slice(2);
if (!model) throw new Error('name a model');
const server = await rekindle().start({ model, threads: availableParallelism(), slots: 3, context: 8192 });
const history = randomIds(HISTORY_TOKENS, 0);
let seed = 0;

async function running(): Promise<RunningTurn[]> {
  return ((await (await fetch(`${server.url}/v1/activity`)).json()) as { running: RunningTurn[] }).running;
}

async function warmTurn(tokens: number): Promise<number> {
  return firstTokenSeconds(await complete(server, unending([...history, ...randomIds(tokens, ++seed)], 1)));
}

/** Runs `work` once the request is `underWay`, and then cancels the request. */
async function beside<T>(
  request: object,
  underWay: (turn: RunningTurn) => boolean,
  work: () => Promise<T>,
): Promise<T> {
  const before = (await running()).length;
  const abort = new AbortController();
  const other = complete(server, request, abort.signal).catch(() => {});
  while (!(await running()).some(underWay)) await sleep(20);
  const result = await work();
  abort.abort();
  await other;
  while ((await running()).length > before) await sleep(20);
  return result;
}

/** The cold prompt's first half is cached, so that the warm turn meets its later and dearer rows. */
const coldStart = randomIds(COLD_TOKENS / 2, 1_000_000);

function besideCold(tokens: number): Promise<number> {
  const request = unending([...coldStart, ...randomIds(COLD_TOKENS / 2, ++seed)], 1);
  const underWay = (turn: RunningTurn): boolean => turn.prompt_tokens === COLD_TOKENS && turn.processed_tokens > 0;
  return beside(request, underWay, () => warmTurn(tokens));
}

async function measure(tokens: number, stream: boolean): Promise<object> {
  const pairs: Array<[alone: number, shared: number]> = [];
  for (let round = 0; round < Number(rounds); round++) pairs.push([await warmTurn(tokens), await besideCold(tokens)]);
  const middle = (of: (pair: [number, number]) => number): number => Number(median(pairs.map(of)).toFixed(2));
  return {
    'new tokens': tokens,
    stream,
    'alone, s': middle(([alone]) => alone),
    'beside, s': middle(([, shared]) => shared),
    ratio: middle(([alone, shared]) => shared / alone),
  };
}

try {
  await warmUp(server);
  for (const prompt of [history, coldStart]) await complete(server, unending(prompt, 1));
  const rows: object[] = [];
  for (const tokens of NEW_TOKENS) rows.push(await measure(tokens, false));
  for (const tokens of NEW_TOKENS) {
    const stream = unending(randomIds(8, ++seed), 8000);
    rows.push(
      await beside(
        stream,
        (turn) => turn.completion_tokens > 0,
        () => measure(tokens, true),
      ),
    );
  }
  console.table(rows);
  const steps: number[] = [];
  for (let round = 0; round < Number(rounds); round++) {
    steps.push(
      firstTokenSeconds(await complete(server, unending([...coldStart, ...randomIds(STEP_TOKENS, ++seed)], 1))),
    );
  }
  console.log(`One step of the cold prompt: ${median(steps).toFixed(2)} s`);
} finally {
  await server.stop();
}
