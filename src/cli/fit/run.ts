import { downloadPrinters } from '../../checkpoint/progress.js';
import { printable } from '../../printable.js';
import type { ServeSettings } from '../../settings/types.js';
import { messageOf } from '../../turn/errors.js';
import { printTable } from '../models/table.js';
import { rowsText } from '../placement.js';
import { StopSignals } from '../stop-signals.js';
import { DoesNotFit, Planner, type Quant } from './planner.js';
import { outcomeJson, plannedJson, planRows, quantJson, quantRows, unusableRows } from './report.js';

export interface FitFlags extends ServeSettings {
  memory?: number;
  json?: boolean;
}

/** The plan is of use without the list, so a failure is only a note. */
async function quantsOf(planner: Planner, typed: string, notes: string[], signal: AbortSignal): Promise<Quant[]> {
  const quants: Quant[] = [];
  const showProgress = (text: string): unknown => process.stderr.isTTY && process.stderr.write(`\x1b[K${text}\r`);
  try {
    for await (const quant of planner.quants(typed)) {
      quants.push(quant);
      showProgress(`Read the header of ${printable(quant.name.slice(-50))}`);
    }
  } catch (error) {
    signal.throwIfAborted();
    notes.push(`the repository's quants are not listed: ${messageOf(error)}`);
  } finally {
    showProgress('');
  }
  return quants;
}

async function report(planner: Planner, typed: string, isJson: boolean, signal: AbortSignal): Promise<void> {
  const planned = await planner.plan(typed).catch((error) => {
    if (error instanceof DoesNotFit) return error;
    throw error;
  });
  const isRefused = planned instanceof DoesNotFit;
  if (!isJson && !isRefused) process.stdout.write(rowsText(planRows(planned)));
  const notes: string[] = [];
  const quants = await quantsOf(planner, typed, notes, signal);
  if (isJson) {
    const main = isRefused ? { model: typed, ...outcomeJson(planned) } : plannedJson(planned);
    const all = { ...main, notes: isRefused ? notes : [...planned.notes, ...notes], quants: quants.map(quantJson) };
    await new Promise((written) => process.stdout.write(`${JSON.stringify(all, null, 2)}\n`, written));
  } else {
    if (quants.length > 0 && !isRefused) process.stdout.write('\n');
    if (quants.length > 0) printTable(quantRows(quants));
    process.stdout.write(rowsText([...unusableRows(quants), ...notes.map((note) => ['Note', note])]));
  }
  if (isRefused) throw planned;
}

export function runFit(typed: string, flags: FitFlags): Promise<void> {
  return StopSignals.around(async ({ signal }) => {
    const { onNotice } = downloadPrinters();
    const planner = new Planner(flags, { describesCards: true, memoryBytes: flags.memory, signal, onNotice });
    await report(planner, typed, flags.json ?? false, signal).finally(() => planner.close());
    return undefined;
  });
}
