import { printable } from '../printable.js';
import type { DownloadProgress, ResolveOptions } from './types.js';

export interface ProgressStream {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
}

/** Smaller files pass too quickly to be worth a line. */
const leastBytes = 4_000_000;
const terminalIntervalMs = 200;
const logIntervalMs = 10_000;

export function formatBytes(bytes: number): string {
  return bytes >= 1e9 ? `${(bytes / 1e9).toFixed(2)} GB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

function describe({ phase, receivedBytes, totalBytes }: DownloadProgress, bytesPerSecond: number): string {
  if (phase === 'waiting') return 'waiting for another download of this file';
  if (phase === 'done') return `${formatBytes(totalBytes)}, verified`;
  const share = `${Math.floor((100 * receivedBytes) / totalBytes)}% of ${formatBytes(totalBytes)}`;
  if (!(bytesPerSecond > 0)) return share;
  const seconds = Math.ceil((totalBytes - receivedBytes) / bytesPerSecond);
  const left = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  return `${share}, ${formatBytes(bytesPerSecond)}/s, ${left} left`;
}

/** Rewrites one line on a terminal. Anywhere else it adds a line every ten seconds. */
export function progressPrinter(stream: ProgressStream = process.stderr): (progress: DownloadProgress) => void {
  let start: { stage: string; ms: number; bytes: number } | undefined;
  let printedMs = 0;
  return (progress) => {
    const { file, phase, receivedBytes, totalBytes } = progress;
    if (totalBytes < leastBytes) return;
    const ms = performance.now();
    const stage = `${phase} ${file}`;
    if (start?.stage !== stage) start = { stage, ms, bytes: receivedBytes };
    else if (phase === 'waiting' || ms - printedMs < (stream.isTTY ? terminalIntervalMs : logIntervalMs)) return;
    printedMs = ms;
    const line = `${file}: ${describe(progress, (1000 * (receivedBytes - start.bytes)) / (ms - start.ms))}`;
    if (!stream.isTTY) stream.write(`${line}\n`);
    // The cursor goes back to the line's start, and a line never wraps, so the next one replaces it.
    else stream.write(`\x1b[K${line.slice(1 - (stream.columns || 80))}${phase === 'done' ? '\n' : '\r'}`);
  };
}

/** The options with which a command shows its downloads. */
export function downloadPrinters(stream: ProgressStream = process.stderr): ResolveOptions {
  const clear = stream.isTTY ? '\x1b[K' : '';
  return { onProgress: progressPrinter(stream), onNotice: (line) => stream.write(`${clear}${printable(line)}\n`) };
}
