import { invalidValue } from '../../turn/errors.js';

const UNIT_MS: Record<string, number> = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const PART = String.raw`(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)`;
const DURATION = new RegExp(`^[-+]?(?:${PART})+$`);

function durationMs(text: string): number {
  if (/^[-+]?\d+$/.test(text)) return 1000 * Number(text);
  if (text.length > 64 || !DURATION.test(text)) {
    throw invalidValue('keep_alive', 'keep_alive must be seconds, or a text such as "5m" or "1h30m".');
  }
  const parts = [...text.matchAll(new RegExp(PART, 'g'))];
  const ms = parts.reduce((total, [, count, unit = '']) => total + Number(count) * (UNIT_MS[unit] as number), 0);
  return text.startsWith('-') ? -ms : ms;
}

/** Seconds, or a duration as Go writes it. A negative one is for ever. */
export function keepAliveMsOf(given: number | string | null | undefined): number | undefined {
  if (given == null) return undefined;
  const ms = typeof given === 'number' ? 1000 * given : durationMs(given);
  return ms < 0 ? Number.POSITIVE_INFINITY : Math.abs(ms);
}
