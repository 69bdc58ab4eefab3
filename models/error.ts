/** A model that is missing, damaged or unsupported. The message is one line that names the cause. */
export class CheckpointError extends Error {}

const longestQuote = 80;

/** A value from a file or a server, made safe for a one-line message. */
export function quote(value: unknown): string {
  const text = JSON.stringify(value) ?? String(value);
  return text.length > longestQuote ? `${text.slice(0, longestQuote)}…` : text;
}
