import { hash, randomBytes } from 'node:crypto';
import { isShortId, SHORT_ID_LENGTH } from '../dialects/short-ids.js';

/** A wire API may change the prefix. */
const OWN_ID = /^[a-z]+_([0-9a-f]{24})(.*)$/;

/** Models repeat their ids, so the start is random. The model's own id follows, so that a later prompt can show it. */
export function newCallId(writtenId = ''): string {
  return `call_${randomBytes(12).toString('hex')}${writtenId}`;
}

/** What tells a call from all others on every API. Undefined if the id does not have this server's form. */
export function randomPartOf(id: string): string | undefined {
  return OWN_ID.exec(id)?.[1];
}

/** The same for an id in every request, which keeps the cached prefix. */
export function shortIdOf(id: string): string {
  const written = OWN_ID.exec(id)?.[2] ?? id;
  return isShortId(written) ? written : hash('sha256', id).slice(0, SHORT_ID_LENGTH);
}
