/** Draws the live view from one reading of the server's activity. */
import { byId, element, meter, note, setText } from './dom.js';
import { bytes, count, duration, percent, rate, tokens } from './format.js';
import { warmthOf } from './warmth.js';
import type { Activity, EndedTurn, RunningTurn } from './wire.js';

const SPARK_TURNS = 16;
const GOOD_ENDS = ['stop', 'length', 'tool_calls'];

const write = (id: string, text: string): void => setText(byId(id), text);

function drawSpeed({ model, engine, running, turns }: Activity): void {
  const speeds = turns.flatMap(({ timings }) => (timings?.decode_tokens ? [timings.decode_tokens_per_second] : []));
  const now = running.reduce((sum, turn) => sum + turn.decode_tokens_per_second, 0);
  const speed = model && !engine ? undefined : now || speeds[0];
  write('speed', speed ? rate(speed) : '–');
  const isBusy = engine && engine.running + engine.waiting > 0;
  write('load', isBusy ? `${engine.running} running, ${engine.waiting} waiting` : engine || !model ? 'idle' : 'down');

  const shown = speeds.slice(0, SPARK_TURNS).reverse();
  const bars = shown.map((value) => {
    const bar = element('span');
    bar.style.height = `${(100 * value) / Math.max(...shown)}%`;
    return bar;
  });
  byId('speeds').replaceChildren(...bars);

  const { timings, first_token_ms: firstMs } = turns.find((turn) => turn.timings && turn.first_token_ms) ?? {};
  const reading =
    timings && `It read ${tokens(timings.prefill_tokens)} at ${count(timings.prefill_tokens_per_second)} a second.`;
  write('speed-note', firstMs ? `The last turn's first token took ${duration(firstMs)}. ${reading}` : '');
}

function drawDrafts({ drafts, totals: { accepted_tokens: accepted, drafted_tokens: drafted } }: Activity): void {
  write('acceptance', percent(accepted, drafted));
  const tally = drafted > 0 ? `${count(accepted)} of ${count(drafted)} guessed tokens were right.` : 'No guesses yet.';
  write('draft-note', drafts ? `${tally} Source: ${drafts}.` : tally);
}

function drawCache({ engine, totals, kv_bytes: budget }: Activity): void {
  write('reuse', percent(totals.cached_tokens, totals.prompt_tokens));
  const rows: HTMLElement[] = [];
  if (engine?.total_pages) {
    const { total_pages: total, free_pages: free, cached_pages: cached } = engine;
    rows.push(
      note(`Memory: ${bytes((budget * (total - free)) / total)} of ${bytes(budget)}`),
      meter(cached, total - free - cached, total),
    );
  }
  if (engine?.disk) {
    const { bytes: used, budget_bytes: room } = engine.disk;
    rows.push(note(`Disk: ${bytes(used)} of ${bytes(room)}`), meter(used, 0, room));
  }
  byId('stores').replaceChildren(...rows);
}

function drawSpill({ placement, engine }: Activity): void {
  byId('spill').hidden = !placement?.host_bytes;
  if (!placement) return;
  const onCards = placement.gpu_bytes.filter(Boolean).map(bytes).join(' + ');
  write('spill-note', `Main memory: ${bytes(placement.host_bytes)}. GPU: ${onCards}.`);
  const { hits = 0, misses = 0, fetched_bytes: fetched = 0, cpu_bytes: onCpu = 0 } = engine?.traffic ?? {};
  byId('hit-figure').hidden = hits + misses === 0;
  write('hit-rate', percent(hits, hits + misses));
  const tally = hits + misses > 0 ? `${count(hits)} hits, ${count(misses)} misses. ` : '';
  const moved = `The GPU fetched ${bytes(fetched)}, and the CPU multiplied ${bytes(onCpu)}.`;
  write('traffic-note', engine?.traffic ? tally + moved : '');
}

function row(turn: RunningTurn | EndedTurn, badge: HTMLElement, ...lines: HTMLElement[]): HTMLElement {
  const origin = element(
    'span',
    { className: 'note', title: turn.model },
    `${turn.api} · ${new Date(turn.started_at).toLocaleTimeString()}`,
  );
  return element('li', {}, element('p', { className: 'turn-head' }, badge, origin), ...lines);
}

function runningRow(turn: RunningTurn): HTMLElement {
  const { completion_tokens: written, prompt_tokens: total, cached_tokens: cached, processed_tokens: done } = turn;
  const badge = element('b', {}, 'Running');
  if (written > 0) return row(turn, badge, note(`Has written ${tokens(written)}.`));
  return row(turn, badge, meter(cached, done - cached, total), note(`Has read ${count(done)} of ${tokens(total)}.`));
}

function endedRow(turn: EndedTurn): HTMLElement {
  const { timings, finish_reason: end } = turn;
  const isCancelled = end === 'cancelled';
  const ending = GOOD_ENDS.includes(end)
    ? ''
    : isCancelled
      ? ' Its client stopped it.'
      : ` It failed: ${end.replaceAll('_', ' ')}.`;
  if (!timings) {
    const badge = element(
      'span',
      { className: isCancelled ? 'warmth' : 'warmth failed' },
      isCancelled ? 'Stopped' : 'Failed',
    );
    return row(turn, badge, note(ending));
  }
  const { badge, reused, cause } = warmthOf(timings);
  const bar = meter(timings.cached_tokens, timings.prefill_tokens, timings.cached_tokens + timings.prefill_tokens);
  return row(turn, badge, bar, note(`${cause} It ${reused}.${ending}`));
}

/** What the server was doing is no longer known. What it had done stays, dimmed. */
export function drawOutage(): void {
  write('speed', '–');
  write('load', 'no connection');
  write('speed-note', '');
  for (const id of ['running', 'speeds', 'stores']) byId(id).replaceChildren();
  byId('live').classList.add('stale');
}

let drawnTurns = '';

export function drawLiveView(activity: Activity): void {
  const { running, turns } = activity;
  byId('live').classList.remove('stale');
  drawSpeed(activity);
  drawDrafts(activity);
  drawCache(activity);
  drawSpill(activity);
  byId('running').replaceChildren(...running.slice(0, SPARK_TURNS).map(runningRow));
  // Drawing them again would clear a reader's selection.
  const signature = JSON.stringify(turns);
  if (signature !== drawnTurns) byId('turns').replaceChildren(...turns.map(endedRow));
  drawnTurns = signature;
  byId('no-turns').hidden = running.length + turns.length > 0;
  write('model', activity.model);
  const facts = [activity.device, activity.weights, `context of ${tokens(activity.max_context)}`];
  write('machine', activity.model ? facts.filter(Boolean).join(' · ') : 'No model is loaded.');
}
