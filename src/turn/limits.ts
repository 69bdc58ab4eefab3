export interface Limits {
  bodyBytes: number;
  jsonDepth: number;
  messages: number;
  tools: number;
  images: number;
  /** Of one image's file. */
  imageBytes: number;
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

const MiB = 2 ** 20;

export const DEFAULT_LIMITS: Limits = {
  bodyBytes: 64 * MiB,
  jsonDepth: 128,
  messages: 20_000,
  tools: 512,
  images: 256,
  imageBytes: 20 * MiB,
  maxWaiting: 256,
  templateTimeoutMs: 5000,
  grammarTimeoutMs: 10_000,
  unreadBytes: 8 * MiB,
  transcriptBytes: 64 * MiB,
  backgroundBytes: 64 * MiB,
};
