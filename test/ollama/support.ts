import { expect } from 'vitest';

/** The objects of a stream. A blank line fails. */
export async function linesOf(response: Response) {
  expect(response.headers.get('content-type')).toBe('application/x-ndjson');
  const text = await response.text();
  expect(text.at(-1)).toBe('\n');
  return text
    .slice(0, -1)
    .split('\n')
    .map((line) => JSON.parse(line));
}
