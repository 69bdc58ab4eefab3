import { Ajv2020 } from 'ajv/dist/2020.js';
import { z } from 'zod';
import type { ConstraintRequest, Unenforced } from '../../src/dialects/contract.js';
import type { GrammarVocabulary, Matcher } from '../../src/worker/grammar/contract.js';
import { type Family, families, type Piece } from '../dialects/support.js';

const stop = '<|stop|>';
const controls = [stop, ...new Set(Object.values(families).flatMap((family) => family.controls))];

/** Tokens that straddle the places where a grammar changes state, and the spellings of control tokens as text. */
const words = [
  // Where Gemma's tags are no control tokens, nothing tells them from a string that spells them.
  ...controls.filter((text) => !['<|channel>', '<channel|>', '<|think|>', '<tool_call|>'].includes(text)),
  ...['</think>\n\n', '</parameter>', '\n</parameter>\n', '</atem:parameter>', '<atem:function_calls>', '>[', '>\n{"'],
  ...['<tool_call', '<function=', '<atem:invoke', '{"', '":', '":"', '","', '",', '"}', '"]', '."', 'a",', '}}', ' "'],
  ...[' the', 'room', 'name', 'true', 'null', ' null', '12', '.5', '\\n', '\\u', 'é', '😀', '\n\n', '\n  ', '    '],
  ...['sixteen_letters_', 'more_than_sixteen_letters', 'a\x01b'],
];

const encoder = new TextEncoder();
export const vocabulary: GrammarVocabulary = {
  tokens: [
    ...controls.map((text) => encoder.encode(text)),
    ...Array.from({ length: 256 }, (_none, byte) => Uint8Array.of(byte)),
    ...words.map((text) => encoder.encode(text)),
  ],
  controlTokens: controls.map((_text, id) => id),
  stopTokens: [0],
};

export function allowed(mask: Int32Array): number[] {
  return vocabulary.tokens.map((_bytes, id) => id).filter((id) => (mask[id >> 5] >> (id & 31)) & 1);
}

export function encode(pieces: Piece[]): number[] {
  return pieces.flatMap((piece) =>
    typeof piece === 'string'
      ? [...encoder.encode(piece)].map((byte) => controls.length + byte)
      : controls.indexOf(piece.control),
  );
}

/** Whether this is a whole output that the masks lead to. */
export async function admits(matcher: Matcher, pieces: Piece[]): Promise<boolean> {
  try {
    let accepted: number[] = [];
    for (const id of [...encode(pieces), 0]) {
      const mask = await matcher.nextMask(accepted);
      if (!((mask[id >> 5] >> (id & 31)) & 1)) return false;
      accepted = [id];
    }
    return true;
  } finally {
    matcher.release();
  }
}

function seeded(seed: number): () => number {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** Favours what ends things, so that most walks finish. */
const weights = vocabulary.tokens.map((bytes, id) => {
  if (id < controls.length) return 20;
  if (bytes.length > 1) return 4;
  return bytes[0] > 0x7f ? 0.05 : '"}],'.includes(String.fromCharCode(bytes[0])) ? 5 : 1;
});

/** Picks tokens at random under the masks. Undefined if the limit comes first. */
export async function walk(matcher: Matcher, seed: number, limit = 1500): Promise<Piece[] | undefined> {
  const random = seeded(seed);
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  const pieces: Piece[] = [];
  try {
    for (let accepted: number[] = [], step = 0; step < limit; step++) {
      const choices = allowed(await matcher.nextMask(accepted));
      let left = random() * choices.reduce((sum, id) => sum + weights[id], 0);
      const id = choices.find((choice) => {
        left -= weights[choice];
        return left <= 0;
      }) as number;
      if (id === 0) return pieces;
      if (id < controls.length) pieces.push(decoder.decode(), { control: controls[id] });
      else pieces.push(decoder.decode(vocabulary.tokens[id], { stream: true }));
      accepted = [id];
    }
    return undefined;
  } finally {
    matcher.release();
  }
}

export function grammarOf(
  { dialect }: Family,
  request: Partial<ConstraintRequest>,
  report?: (each: Unenforced) => void,
): string {
  return dialect.grammar({ tools: [], toolChoice: 'auto', parallelToolCalls: true, preamble: '', ...request }, report);
}

const formats = {
  date: z.iso.date(),
  'date-time': z.iso.datetime({ offset: true }),
  duration: z.iso.duration(),
  email: z.email({ pattern: z.regexes.rfc5322Email }),
  hostname: z.hostname(),
  ipv4: z.ipv4(),
  ipv6: z.ipv6(),
  uri: z.string().regex(/^[a-z][a-z0-9+.-]*:\/\/[!-~]+$/),
  uuid: z.guid(),
};

const ajv = new Ajv2020({ strict: false, ownProperties: true });
for (const [name, format] of Object.entries(formats)) ajv.addFormat(name, (text) => format.safeParse(text).success);

/** The validator's complaints about this JSON text, if it has any. */
export function complaints(schema: object, json: string | undefined): string | undefined {
  const validate = ajv.compile(schema);
  return validate(JSON.parse(json ?? '')) ? undefined : `${ajv.errorsText(validate.errors)} in ${json}`;
}
