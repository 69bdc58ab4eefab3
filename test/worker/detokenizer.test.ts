import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { Detokenizer } from '../../src/worker/tokenizer/detokenizer.js';
import { toyTokenizer } from './toy-tokenizers.js';

const seeded = { seed: 11, numRuns: 300 };

describe.each(['byte-level', 'SentencePiece that prefixes the first text'] as const)('%s', (style) => {
  const { encoder, whole, idOf, bytesOf } = toyTokenizer(style);
  const { vocabulary } = encoder;

  function detokenize(ids: number[]) {
    const detokenizer = new Detokenizer(vocabulary);
    return [...ids.map((id) => detokenizer.push(id)), detokenizer.flush()];
  }

  it('gives any text back, in whole characters', () =>
    fc.assert(
      fc.asyncProperty(fc.string({ unit: 'binary' }), async (characters) => {
        const text = `<s>\ufeff${characters.replaceAll('▁', '')} ab<think>`;
        const pieces = detokenize(await whole(text));
        expect(pieces.join('')).toBe(text);
        expect(pieces.filter((piece) => /\p{Surrogate}/u.test(piece))).toEqual([]);
      }),
      seeded,
    ));

  it('gives for any ids what their bytes decode to at once', () => {
    const textToken = fc.nat(vocabulary.size - 1).filter((id) => !vocabulary.isControl(id));
    fc.assert(
      fc.property(fc.array(textToken, { maxLength: 30 }), (ids) => {
        expect(detokenize(ids).join('')).toBe(bytesOf(ids).toString());
      }),
      seeded,
    );
  });

  it('holds an unfinished character back, and keeps it out of a control token', async () => {
    const emoji = (await whole('<s>😀')).slice(1);
    expect(detokenize(emoji)).toEqual(['', '', '', '😀', '']);
    expect(detokenize(emoji.slice(0, 2))).toEqual(['', '', '\ufffd']);
    expect(detokenize([...emoji.slice(0, 2), idOf('<|end|>'), idOf('a')])).toEqual(['', '', '<|end|>', 'a', '']);
  });
});
