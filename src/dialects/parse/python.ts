/** Templates print past arguments with Python's `str`, so models learn to write `True`, `None` and `['a']`. */

const words: Record<string, string> = { True: 'true', False: 'false', None: 'null', '(': '[', ')': ']' };
const escapes: Record<string, string> = { n: '\n', r: '\r', t: '\t', '\\': '\\', "'": "'", '"': '"' };

/** A string, a word, a bracket of a tuple, or a comma that ends a list. An open string takes all the rest. */
const pieces =
  /'([^'\\]*(?:\\.[^'\\]*)*)('?)|"([^"\\]*(?:\\.[^"\\]*)*)("?)|\b(?:True|False|None)\b|[()]|,(?=\s*[\])}])/gs;
const escapeSyntax = /\\(?:(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|(.))/gs;

function unescaped(text: string): string {
  return text.replace(escapeSyntax, (whole, hex: string | undefined, character: string) =>
    hex ? String.fromCodePoint(Number.parseInt(hex.slice(1), 16)) : (escapes[character] ?? whole),
  );
}

/** A Python literal in JSON's spelling. Numbers keep their digits. Other text comes out as no valid JSON. */
export function respellPython(literal: string): string {
  return literal.replace(pieces, (piece, single?: string, singleEnd?: string, double?: string, doubleEnd?: string) => {
    const text = single ?? double;
    if (text === undefined) return words[piece] ?? '';
    return singleEnd || doubleEnd ? JSON.stringify(unescaped(text)) : piece;
  });
}
