export const BINARY_NOTE = '[binary data left out]';

// `\\` lets a run go on through the escaped slashes and line breaks of JSON text.
const RUN = String.raw`[A-Za-z0-9+/=\\]`;
const BINARY = new RegExp(
  [
    String.raw`data:[\w.+/\\;=-]{0,100};base64,${RUN}+(?<!\\)`,
    // The first bytes of PNG, JPEG, GIF and WebP.
    String.raw`(?:iVBORw0KGgo|\\?/9j\\?/|R0lGOD|UklGR)${RUN}{32}${RUN}*(?<!\\)`,
    // The members in which MCP's blocks and the image APIs put base64.
    `(?<="(?:blob|image_base64|b64_json)": ?"|"type":"(?:image|audio)","data":")${RUN}+(?=")`,
  ].join('|'),
  'g',
);

// MIME and the `base64` command wrap their lines. Only the last is short, and only its padding tells it from a word.
const NEXT_LINE = /\r?\n(?:[A-Za-z0-9+/]{60}[A-Za-z0-9+/=]*|[A-Za-z0-9+/]+={1,2}$)/my;

/** One line at a time, because a repeated group would overflow the stack on a large image. */
function endOfLines(text: string, start: number): number {
  let end = start;
  for (NEXT_LINE.lastIndex = start; NEXT_LINE.test(text); ) end = NEXT_LINE.lastIndex;
  return end;
}

/** For text on its way from a tool to a prompt or to storage. JSON text stays JSON. */
export function withoutBinary(text: string): string {
  let [kept, end] = ['', 0];
  for (const match of text.matchAll(BINARY)) {
    if (match.index >= end) kept += text.slice(end, match.index) + BINARY_NOTE;
    const matchEnd = match.index + match[0].length;
    if (matchEnd > end) end = endOfLines(text, matchEnd);
  }
  return kept + text.slice(end);
}
