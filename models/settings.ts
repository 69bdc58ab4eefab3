import { CheckpointError, quote } from './error.js';

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Checked access to a JSON object or to GGUF metadata. A getter gives undefined for an absent or null key. */
export class Settings {
  constructor(
    private readonly origin: string,
    private readonly lookUp: (key: string) => unknown,
    private readonly prefix: string = '',
  ) {}

  static of(origin: string, values: Record<string, unknown>): Settings {
    return new Settings(origin, (key) => (Object.hasOwn(values, key) ? values[key] : undefined));
  }

  /** The keys that start with `prefix`, named without it. */
  under(prefix: string): Settings {
    return new Settings(this.origin, this.lookUp, this.prefix + prefix);
  }

  /** The same, with some values replaced. */
  with(values: Record<string, unknown>): Settings {
    const replaced = new Map(Object.entries(values).map(([key, value]) => [this.prefix + key, value]));
    return new Settings(this.origin, (key) => (replaced.has(key) ? replaced.get(key) : this.lookUp(key)), this.prefix);
  }

  /** The same, with these values for keys that are absent. */
  withDefaults(values: Record<string, unknown>): Settings {
    return this.with(Object.fromEntries(Object.entries(values).filter(([key]) => this.value(key) === undefined)));
  }

  value(key: string): unknown {
    return this.lookUp(this.prefix + key) ?? undefined;
  }

  integer(key: string, least: number = 1, most: number = 2 ** 31 - 1): number | undefined {
    const fits = (value: unknown): boolean =>
      Number.isInteger(value) && Number(value) >= least && Number(value) <= most;
    return this.checked(key, `a whole number from ${least} to ${most}`, fits);
  }

  positive(key: string): number | undefined {
    return this.checked(key, 'a positive number', (value) => Number.isFinite(value) && Number(value) > 0);
  }

  flag(key: string): boolean | undefined {
    return this.checked(key, 'true or false', (value) => typeof value === 'boolean');
  }

  text(key: string): string | undefined {
    return this.checked(key, 'a string', (value) => typeof value === 'string');
  }

  texts(key: string): string[] | undefined {
    return this.list(key, 'string');
  }

  numbers(key: string): number[] | undefined {
    return this.list(key, 'number');
  }

  object(key: string): Settings | undefined {
    const values = this.checked<Record<string, unknown>>(key, 'an object', isRecord);
    return values && Settings.of(`${key} in ${this.origin}`, values);
  }

  missing(key: string): never {
    throw new CheckpointError(`${this.origin} has no ${this.prefix}${key}`);
  }

  refuse(key: string, reason: string): never {
    throw new CheckpointError(`${this.origin} has ${this.prefix}${key} = ${quote(this.value(key))}, ${reason}`);
  }

  private list<T>(key: string, type: 'string' | 'number'): T[] | undefined {
    const fits = (value: unknown): boolean => Array.isArray(value) && value.every((entry) => typeof entry === type);
    return this.checked(key, `a list of ${type}s`, fits);
  }

  private checked<T>(key: string, expected: string, fits: (value: unknown) => boolean): T | undefined {
    const value = this.value(key);
    if (value !== undefined && !fits(value)) this.refuse(key, `which is not ${expected}`);
    return value as T | undefined;
  }
}
