import type { Result } from './measure.js';

export interface Row extends Result {
  /** What one request's decoding reads in a second, over the measured bandwidth. */
  bandwidthShare?: number;
}

type Column = [title: string, cell: (row: Row) => string | undefined];

export const COLUMNS: Column[] = [
  ['   test', (row) => row.test],
  ['  depth', (row) => `${row.depth}`],
  ['requests', (row) => `${row.requests}`],
  ['tokens', (row) => `${row.tokens}`],
  ['tokens/s', (row) => row.tokensPerSecond.toFixed(1)],
  ['first token ms', (row) => row.firstTokenMs.toFixed(1)],
];

export const STEP_COLUMN: Column = ['step ms', (row) => row.stepMs?.toFixed(2)];

export const BANDWIDTH_COLUMN: Column = [
  'bandwidth',
  (row) => (row.bandwidthShare === undefined ? undefined : `${Math.round(100 * row.bandwidthShare)}%`),
];

export const DRAFT_COLUMNS: Column[] = [
  ['drafted', (row) => row.draftedTokens?.toString()],
  ['accepted', (row) => row.acceptedTokens?.toString()],
];

export const headerOf = (columns: Column[]): string => columns.map(([title]) => title).join('  ');

export function lineOf(columns: Column[], row: Row): string {
  const cells = columns.map(([title, cell]) => (cell(row) ?? '').padStart(title.length));
  return cells.join('  ').trimEnd();
}
