export const count = (value: number): string => Math.round(value).toLocaleString('en');

export const tokens = (value: number): string => `${count(value)} ${value === 1 ? 'token' : 'tokens'}`;

export const rate = (value: number): string => (value < 100 ? value.toFixed(1) : count(value));

/** Rounds down, so that only all of it is 100%. */
export const percent = (part: number, whole: number): string =>
  whole > 0 ? `${Math.floor((100 * part) / whole)}%` : '–';

export const duration = (ms: number): string => (ms < 1000 ? `${count(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

export function bytes(value: number): string {
  if (value > 0 && value < 2 ** 20) return `${Math.ceil(value / 2 ** 10)} KiB`;
  return value < 2 ** 30 ? `${count(value / 2 ** 20)} MiB` : `${(value / 2 ** 30).toFixed(1)} GiB`;
}
