/** Carries numbers that a double would round through the MCP SDK, which writes its messages with `JSON.stringify`. */
import { randomUUID } from 'node:crypto';

/** It never leaves the process, so no text from outside can hold it. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, 'g');
const DIGITS_IN_A_DOUBLE = 15;

/** Node 20 lacks `JSON.rawJSON`. */
class ExactNumber {
  constructor(private readonly spelling: string) {}

  toJSON(): string {
    return MARK + this.spelling;
  }
}

export function numberOf(spelling: string): number | ExactNumber {
  const value = Number(spelling);
  const isExact = Number.isFinite(value) && spelling.replace(/\D/g, '').length <= DIGITS_IN_A_DOUBLE;
  return isExact ? value : new ExactNumber(spelling);
}

/** Finishes what `JSON.stringify` wrote. */
export const withExactNumbers = (json: string): string => json.replace(MARKED, '$1');
