/** Parsers of the values of flags. */
import { InvalidArgumentError } from 'commander';
import { isRecord } from '../../models/settings.js';

export function integer(least: number, most = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    if (/^-?\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`It must be an integer from ${least} to ${most}.`);
  };
}

/** `32k` is 32,768, as model cards count a context. */
export function tokenCount(least: number, most = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    const [, digits, suffix = ''] = /^(\d+)([km]?)$/i.exec(text) ?? [];
    const count = Number(digits) * 1024 ** ['', 'k', 'm'].indexOf(suffix.toLowerCase());
    if (count >= least && count <= most) return count;
    throw new InvalidArgumentError(`It must be an integer from ${least} to ${most}, such as 4096 or 4k.`);
  };
}

export function decimal(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^-?\d*\.?\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`It must be a number from ${least} to ${most}.`);
  };
}

/** `4GiB` and `4G` count in powers of 1024, and `4GB` in powers of 1000. */
export function byteSize(text: string): number {
  const [, amount, prefix = '', suffix = ''] = /^(\d*\.?\d+) ?(?:([kmgt])(ib|b)?|b)?$/i.exec(text) ?? [];
  const power = prefix === '' ? 0 : 'kmgt'.indexOf(prefix.toLowerCase()) + 1;
  const bytes = Math.floor(Number(amount) * (suffix.toLowerCase() === 'b' ? 1000 : 1024) ** power);
  if (Number.isSafeInteger(bytes) && bytes > 0) return bytes;
  throw new InvalidArgumentError('It must be a size above 0, such as 1048576, 512MiB or 4GB.');
}

/** One size for each card. A bare `16` was meant as GiB, and would be taken as bytes. */
export function cardSizes(text: string): number[] {
  const sizes = text.split(',').map((size) => size.trim());
  const refusal = new InvalidArgumentError('It must be a size for each card, such as 16GiB or 24GiB,12GiB.');
  if (sizes.some((size) => Number(size) < 1000)) throw refusal;
  try {
    return sizes.map(byteSize);
  } catch {
    throw refusal;
  }
}

export function byteSizeOrZero(text: string): number {
  if (/^0+ ?([kmgt](ib|b)?|b)?$/i.test(text)) return 0;
  try {
    return byteSize(text);
  } catch {
    throw new InvalidArgumentError('It must be 0, or a size such as 512MiB or 20GB.');
  }
}

const UNIT_MS: Record<string, number> = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const AMOUNT = String.raw`(\d+(?:\.\d*)?|\.\d+)`;
const PART = `${AMOUNT}(ns|us|µs|ms|s|m|h)`;
const DURATION = new RegExp(`^[-+]?(?:${AMOUNT}|(?:${PART})+)$`);

/** In milliseconds, from seconds or from a time as Go writes it, such as `1h30m`. A negative one is infinite. */
export function duration(text: string): number {
  if (text.length > 64 || !DURATION.test(text)) {
    throw new InvalidArgumentError('It must be seconds, a time such as 5m or 1h30m, or -1.');
  }
  const parts = [...(/[a-z]$/.test(text) ? text : `${text}s`).matchAll(new RegExp(PART, 'g'))];
  const ms = parts.reduce((total, [, amount, unit = '']) => total + Number(amount) * (UNIT_MS[unit] as number), 0);
  return text.startsWith('-') && ms > 0 ? Number.POSITIVE_INFINITY : ms;
}

/** The server sets these for a template, and the last is a field of a request that no template reads. */
const RESERVED_VARIABLES = ['messages', 'tools', 'add_generation_prompt', 'bos_token', 'eos_token', 'return_reasoning'];

/** Gives the text itself, since a template sees the order of keys and the spelling of numbers. */
export function templateArguments(text: string): string {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    value = undefined;
  }
  if (!isRecord(value)) throw new InvalidArgumentError('It must be a JSON object, such as {"enable_thinking":false}.');
  const reserved = Object.keys(value).find((name) => RESERVED_VARIABLES.includes(name));
  if (reserved) throw new InvalidArgumentError(`It cannot set ${reserved}.`);
  return text;
}

export function nonEmpty(text: string): string {
  if (text.trim() !== '') return text;
  throw new InvalidArgumentError('It must not be empty.');
}

/** For a flag that can be repeated, and that takes several values with commas between them. */
export function listOf(read: (text: string) => string): (text: string, earlier?: string[]) => string[] {
  return (text, earlier = []) => [...earlier, ...text.split(',').map((each) => read(each.trim()))];
}

/** For a flag that can be repeated, and whose values may hold commas. */
export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, nonEmpty(text)];
}

export function hostName(text: string): string {
  if (/^[\w*.:[\]-]+$/.test(text)) return text;
  throw new InvalidArgumentError('It must be a name, such as llm.example.org or *.example.org.');
}

/** As a browser writes it: with no final slash, and without its scheme's own port. */
export function webOrigin(text: string): string {
  const origin = text.replace(/\/$/, '').replace(/^(http:.*):80$|^(https:.*):443$/i, '$1$2');
  if (/^(\*|null|[a-z][\w+.-]*:\/\/[\w*.:[\]-]+)$/i.test(origin)) return origin;
  throw new InvalidArgumentError('It must be an origin with no path, such as http://localhost:3000, or *.');
}

export function httpUrl(text: string): string {
  if (/^https?:\/\//.test(text) && URL.canParse(text)) return text;
  throw new InvalidArgumentError('It must be a URL, such as http://127.0.0.1:8000.');
}

export function boolean(text: string): boolean {
  if (text === 'true' || text === 'false') return text === 'true';
  throw new InvalidArgumentError('It must be true or false.');
}

export function oneRunner(text: string): number {
  if (text === '1') return 1;
  throw new InvalidArgumentError('It must be 1: one worker serves all requests together.');
}
