import { randomBytes } from 'node:crypto';

export const newId = (prefix: string): string => `${prefix}_${randomBytes(16).toString('hex')}`;

export const nowInSeconds = (): number => Math.floor(Date.now() / 1000);
