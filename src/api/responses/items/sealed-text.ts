import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';

/** It names the format. */
const PREFIX = 'rk1.';
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

/** The `encrypted_content` of a reasoning or compaction item. */
export function sealText(text: string, secret: Buffer): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv('aes-256-gcm', secret, nonce);
  const sealed = Buffer.concat([nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()]);
  return PREFIX + sealed.toString('base64url');
}

/** Undefined for a token of another server, or a damaged one. */
export function openSealed(token: string, secret: Buffer): string | undefined {
  if (!token.startsWith(PREFIX)) return undefined;
  const sealed = Buffer.from(token.slice(PREFIX.length), 'base64url');
  try {
    const cipher = createDecipheriv('aes-256-gcm', secret, sealed.subarray(0, NONCE_BYTES), {
      authTagLength: TAG_BYTES,
    });
    cipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    return Buffer.concat([cipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]).toString();
  } catch {
    return undefined;
  }
}
