import { SERVE_DEFAULTS } from '../settings/flags.js';
import type { ServeSettings } from '../settings/types.js';

export interface Limits {
  bodyBytes: number;
  jsonDepth: number;
  messages: number;
  tools: number;
  images: number;
  /** Of one image's file. */
  imageBytes: number;
  /** Of one file in a message, and of its text. */
  fileBytes: number;
  fileTimeoutMs: number;
  maxWaiting: number;
  templateTimeoutMs: number;
  /** For writing a grammar and compiling it, together. */
  grammarTimeoutMs: number;
  /** Output that a streaming client has not read. */
  unreadBytes: number;
  /** Of all named sessions' transcripts together. */
  transcriptBytes: number;
  /** Of all background responses that have ended and are still held. */
  backgroundBytes: number;
}

export function limitsOf(flags: ServeSettings): Limits {
  return {
    bodyBytes: flags.maxBodyBytes,
    jsonDepth: flags.maxJsonDepth,
    messages: flags.maxMessages,
    tools: flags.maxTools,
    images: flags.maxImages,
    imageBytes: flags.maxImageBytes,
    fileBytes: flags.maxFileBytes,
    fileTimeoutMs: flags.fileTimeout * 1000,
    maxWaiting: flags.maxWaiting,
    templateTimeoutMs: flags.templateTimeout * 1000,
    grammarTimeoutMs: flags.grammarTimeout * 1000,
    unreadBytes: flags.maxUnreadBytes,
    transcriptBytes: flags.transcriptMemory,
    backgroundBytes: flags.backgroundMemory,
  };
}

export const DEFAULT_LIMITS: Limits = limitsOf(SERVE_DEFAULTS);
