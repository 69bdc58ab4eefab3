/**
 * XGrammar takes any lead byte with enough continuation bytes for one character. An overlong form, a surrogate or a
 * value past U+10FFFF would reach the client as several U+FFFD, and so break a string's `maxLength`.
 */

/** The second bytes that are valid behind the lead bytes that do not take all of them. */
const secondBytes: ReadonlyMap<number, readonly [number, number]> = new Map([
  [0xe0, [0xa0, 0xbf]],
  [0xed, [0x80, 0x9f]],
  [0xf0, [0x90, 0xbf]],
  [0xf4, [0x80, 0x8f]],
]);

function mayFollow(lead: number | undefined, byte: number | undefined): boolean {
  const range = secondBytes.get(lead ?? 0);
  return !range || byte === undefined || (range[0] <= byte && byte <= range[1]);
}

/** Whether no valid UTF-8 holds these bytes, for one of the reasons above. */
export function isNeverUtf8(token: Uint8Array): boolean {
  return token.some((byte, at) => byte === 0xc0 || byte === 0xc1 || byte > 0xf4 || !mayFollow(byte, token[at + 1]));
}

/** Clears the tokens that cannot go on from the last byte of the output. `firstByteOf` takes a token's id. */
export function keepUtf8(
  mask: Int32Array,
  lastByte: number | undefined,
  firstByteOf: (id: number) => number | undefined,
): void {
  if (!secondBytes.has(lastByte ?? 0)) return;
  for (const [index, word] of mask.entries()) {
    let kept = word;
    for (let bit = 0; bit < 32 && word !== 0; bit++) {
      if (!mayFollow(lastByte, firstByteOf(32 * index + bit))) kept &= ~(1 << bit);
    }
    mask[index] = kept;
  }
}
