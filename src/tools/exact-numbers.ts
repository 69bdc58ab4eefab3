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

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Marks the long integers of a result's `structuredContent`, which the SDK's `JSON.parse` would round. */
export function withMarkedIntegers(json: string): string {
  const start = json.indexOf('"structuredContent"');
  if (start < 0 || !/\d{16}/.test(json)) return json;
  const marked = (token: string): string => (/^-?\d{16,}$/.test(token) ? `"${MARK}${token}"` : token);
  return json.slice(0, start) + json.slice(start).replace(STRING_OR_NUMBER, marked);
}

/** Applies `withMarkedIntegers` to a stream that has a message on each line. */
export class LineMarker {
  /** In Latin-1, which gives every byte back as it came. */
  private held = '';

  /** A line over `mostBytes` is passed on as it is, for its reader to refuse. */
  constructor(private readonly mostBytes: number) {}

  push(chunk: Uint8Array): Buffer {
    const text = Buffer.from(chunk).toString('latin1');
    const isOver = this.held.length + text.length > this.mostBytes;
    const end = isOver ? text.length : Math.max(text.lastIndexOf('\n'), text.lastIndexOf('\r')) + 1;
    const lines = end > 0 ? this.held + text.slice(0, end) : '';
    this.held = end > 0 ? text.slice(end) : this.held + text;
    return Buffer.from(lines.replace(/.+/g, withMarkedIntegers), 'latin1');
  }
}
