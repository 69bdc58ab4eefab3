/** Fields of other servers that would change a reply's meaning, and that this one cannot obey. */
import { unsupportedParameter } from '../turn/errors.js';
import { type BodyFields, type JsonBody, type Path, pathOf } from './body.js';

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

/** `place` is that of `body` in the request. */
export function refuseUnsupported(body: BodyFields, fields: UnsupportedFields, place: Path = []): void {
  for (const [name, { isNeutral = isEmpty, advice }] of Object.entries(fields)) {
    const value = body.field(name);
    if (value === undefined || isNeutral(value, body)) continue;
    const param = pathOf([...place, name]);
    throw unsupportedParameter(param, `This server cannot obey ${param}. ${advice}`);
  }
}

export function refuseUnsupportedAt(body: JsonBody, place: Path, fields: UnsupportedFields): void {
  refuseUnsupported(body.under(...place), fields, place);
}
