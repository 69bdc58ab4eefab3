/** The call ids that some models write themselves, and that their templates insist on: nine letters or digits. */

export const SHORT_ID_LENGTH = 9;

export function isShortId(id: unknown): id is string {
  return typeof id === 'string' && id.length === SHORT_ID_LENGTH && /^[A-Za-z0-9]+$/.test(id);
}
