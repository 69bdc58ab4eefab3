export const BINARY_NOTE = '[binary data left out]';

// `\\` lets a run go on through the escaped slashes and line breaks of JSON text.
const RUN = String.raw`[A-Za-z0-9+/=\\]`;
// MIME and the `base64` command wrap their lines. Only the last is short, and only its padding tells it from a word.
const MORE_LINES = String.raw`(?:(?:\r?\n[A-Za-z0-9+/]{60}[A-Za-z0-9+/=]*)+(?:\r?\n[A-Za-z0-9+/]*=+)?)?`;
const BINARY = new RegExp(
  [
    String.raw`data:[\w.+/\\;=-]{0,100};base64,${RUN}+(?<!\\)${MORE_LINES}`,
    // The first bytes of PNG, JPEG, GIF and WebP.
    String.raw`(?:iVBORw0KGgo|\\?/9j\\?/|R0lGOD|UklGR)${RUN}{32}${RUN}*(?<!\\)${MORE_LINES}`,
    // The members in which MCP's blocks and the image APIs put base64.
    `(?<="(?:blob|image_base64|b64_json)": ?"|"type":"(?:image|audio)","data":")${RUN}+(?=")`,
  ].join('|'),
  'g',
);

/** For text on its way from a tool to a prompt or to storage. JSON text stays JSON. */
export function withoutBinary(text: string): string {
  return text.replace(BINARY, BINARY_NOTE);
}
