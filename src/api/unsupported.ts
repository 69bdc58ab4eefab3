/** Fields of other servers that would change a reply's meaning, and that this one cannot obey. */
import { unsupportedParameter } from '../turn/errors.js';
import type { BodyFields } from './body.js';

export interface Unsupported {
  /** Whether this value asks for nothing. By default, false and an empty text, list or object do. */
  isNeutral?(value: unknown, body: BodyFields): boolean;
  /** A sentence that says what to send instead. */
  advice: string;
}

export type UnsupportedFields = Record<string, Unsupported>;

export const isEmpty = (value: unknown): boolean =>
  value === false || value === '' || (typeof value === 'object' && Object.keys(value as object).length === 0);

export const onlyValues = (...values: unknown[]): Unsupported => ({
  isNeutral: (value) => values.includes(value),
  advice: `Leave it out, or send ${JSON.stringify(values[0])}.`,
});

export const ONLY_EMPTY: Unsupported = { advice: 'Leave it out.' };

export function refuseUnsupported(body: BodyFields, fields: UnsupportedFields): void {
  for (const [name, { isNeutral = isEmpty, advice }] of Object.entries(fields)) {
    const value = body.field(name);
    if (value === undefined || isNeutral(value, body)) continue;
    throw unsupportedParameter(name, `This server cannot obey ${name}. ${advice}`);
  }
}
