/** The key of a server, or the one that a server with the same flag and environment would want. */
export function keyOf({ apiKey }: { apiKey?: string }): string | undefined {
  // A key that was read from a file often ends in a line break, which no header can hold.
  return (apiKey ?? process.env.REKINDLE_API_KEY)?.trim() || undefined;
}
