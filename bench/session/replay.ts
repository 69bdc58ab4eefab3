/**
 * Replays one coding session against any OpenAI server, which COMMAND starts and SIGTERM stops.
 * `node dist/bench/session/replay.js URL [--model NAME] [--json FILE] -- COMMAND...`
 * `--json` appends the run to FILE, with the text of its replies.
 */
import { appendFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { median } from '../../src/cli/bench/measure.js';
import { StopSignals } from '../../src/cli/stop-signals.js';
import { type Played, type PlayedTurn, playSession } from './play.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { model: { type: 'string' }, json: { type: 'string' } },
});
const [address = '', ...command] = positionals;
if (!/^https?:\/\//.test(address) || command.length === 0) {
  throw new Error("give the server's URL, and after -- the command that starts it");
}

const HEADINGS = ['turn', 'kind', 'first token, s', 'whole turn, s', 'prompt', 'prefilled', 'written'];

function printRow(cells: unknown[]): void {
  console.log(HEADINGS.map(({ length }, at) => `${cells[at] ?? '-'}`.padStart(Math.max(length, 6))).join('  '));
}

/** At once, since a run takes minutes and may be cut short. */
function printTurn(turn: PlayedTurn, number: number): void {
  const { kind, restartSeconds, firstTokenSeconds, seconds, prompt, prefilled, written } = turn;
  if (number === 1) printRow(HEADINGS);
  if (restartSeconds !== undefined) console.log(`The restart took ${restartSeconds.toFixed(1)} s`);
  printRow([number, kind, firstTokenSeconds.toFixed(2), seconds.toFixed(2), prompt, prefilled, written]);
}

function printTotals({ startSeconds, seconds, turns }: Played): void {
  const sum = (values: Array<number | undefined>): number =>
    values.reduce<number>((total, value) => total + (value ?? Number.NaN), 0);
  const waits = turns.map((turn) => turn.firstTokenSeconds);
  const finished = turns.filter((turn) => turn.kind !== 'cancel');
  const prefilled = sum(finished.map((turn) => turn.prefilled));
  const written = sum(finished.map((turn) => turn.written));
  console.log(`Total: ${seconds.toFixed(1)} s, after a first start of ${startSeconds.toFixed(1)} s`);
  console.log(`To first tokens: ${sum(waits).toFixed(1)} s, with a median of ${median(waits).toFixed(2)} s`);
  console.log(`Tokens of finished turns: ${Number.isNaN(prefilled) ? '?' : prefilled} prefilled, ${written} written`);
}

await StopSignals.around(async ({ signal }) => {
  const url = address.replace(/(\/v1)?\/?$/, '/v1');
  const played = await playSession({ url, command, model: flags.model, signal, onTurn: printTurn });
  printTotals(played);
  if (flags.json) appendFileSync(flags.json, `${JSON.stringify({ command, ...played })}\n`);
  return undefined;
});
