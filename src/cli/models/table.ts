import { printable } from '../../printable.js';

/** Names come from files and servers, so nothing in a cell may steer the terminal. */
export function printTable(rows: string[][]): void {
  const cells = rows.map((row) => row.map(printable));
  const widthOf = (column: number): number => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  const widths = cells[0]?.map((_, column) => widthOf(column) + 2) ?? [];
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(''));
  process.stdout.write(lines.map((line) => `${line.trimEnd()}\n`).join(''));
}
