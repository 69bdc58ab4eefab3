import fc from 'fast-check';
import { Tokenizer } from 'tokenizers';
import { afterEach, describe, expect, it, vi } from 'vitest';
import type { Segment } from '../../proto/generated/worker.js';
import { resumePoints } from '../../src/worker/admission.js';
import { InvalidPrompt, PromptEncoder, PromptTooLong } from '../../src/worker/tokenizer/prompt-encoder.js';
import { literal, promptOf, template, tokenIds } from './segments.js';
import { CONTROL_SPELLINGS, STYLES, type Style, toyTokenizer, USER_SPELLINGS } from './toy-tokenizers.js';

const seeded = { seed: 7, numRuns: 150 };
const WORDS = [
  ' ',
  '  ',
  '\n',
  '\u0085',
  '\ufeff',
  'a',
  'b',
  'ab',
  ' th',
  '.',
  ': ',
  "'s",
  '12',
  'e\u0301',
  '😀',
  '語',
];
const textOf = (words: string[], minLength = 0, maxLength = minLength + 8) =>
  fc.array(fc.constantFrom(...words), { minLength, maxLength }).map((parts) => parts.join(''));
const ordinaryText = textOf([...WORDS, ...USER_SPELLINGS]);

const idsOf = async (encoder: PromptEncoder, ...segments: Segment[]) => [
  ...(await encoder.encode(promptOf(...segments))).ids,
];

/** The texts that reach the library from now on. */
function watchLibrary() {
  const spy = vi.spyOn(Tokenizer.prototype, 'encode');
  return () => spy.mock.calls.map(([text]) => String(text));
}

afterEach(() => vi.restoreAllMocks());

describe.each(Object.keys(STYLES) as Style[])('%s', (style) => {
  const { encoder, whole, bytesOf } = toyTokenizer(style);

  it('gives the ids of the whole text, however it is cut into segments', () => {
    const turn = fc.tuple(textOf([...WORDS, ...CONTROL_SPELLINGS]), ordinaryText);
    return fc.assert(
      fc.asyncProperty(fc.array(turn, { maxLength: 4 }), async (turns) => {
        // The full stops keep a spelling, and the letter that a single-word token looks at, in one segment.
        const segments = turns.flatMap(([framing, content]) => [template(`.${framing}.`), literal(content)]);
        const text = segments.map((segment) => segment.content?.value).join('');
        expect(await idsOf(encoder, ...segments)).toEqual(await whole(text));
      }),
      seeded,
    );
  });

  it('lets control tokens strip the white space of literal text', () =>
    fc.assert(
      fc.asyncProperty(ordinaryText, ordinaryText, async (first, second) => {
        const segments = [template('<|right|>'), literal(first), template('<|left|><s>'), literal(second)];
        expect(await idsOf(encoder, ...segments)).toEqual(await whole(`<|right|>${first}<|left|><s>${second}`));
      }),
      seeded,
    ));

  it('matches normalized control tokens as the library does', () => {
    const normalized = toyTokenizer(style, { normalized: true });
    return fc.assert(
      fc.asyncProperty(textOf(WORDS), textOf(WORDS), async (first, second) => {
        const text = `<s>${first} <|end|>${second}`;
        expect(await idsOf(normalized.encoder, template(text))).toEqual(await normalized.whole(text));
      }),
      seeded,
    );
  });

  it('gives a long text the ids that it has in one piece', () =>
    fc.assert(
      fc.asyncProperty(textOf([...WORDS, ...USER_SPELLINGS], 4000), async (text) => {
        expect(await idsOf(encoder, template('<s>'), literal(text))).toEqual(await whole(`<s>${text}`));
      }),
      { ...seeded, numRuns: 8, endOnFailure: true },
    ));

  it('keeps control spellings in literal text as text', () =>
    fc.assert(
      fc.asyncProperty(textOf([...CONTROL_SPELLINGS, 'a', '.'], 1), async (text) => {
        const ids = await idsOf(encoder, literal(text));
        expect(ids.filter((id) => encoder.vocabulary.isControl(id))).toEqual([]);
        expect(bytesOf(ids).toString().trimStart()).toBe(text);
      }),
      seeded,
    ));
});

describe('a prompt', () => {
  const { encoder, idOf, whole, bytesOf } = toyTokenizer('byte-level', { addBos: true });
  const bos = idOf('<s>');

  it('spells no control token across segments', async () => {
    expect(await idsOf(encoder, template('<|en'), template('d|>'))).not.toContain(idOf('<|end|>'));
    expect(await idsOf(encoder, literal('<'), template('|end|>'))).not.toContain(idOf('<|end|>'));
  });

  it('is cut at ids, and not at an empty list of them', async () => {
    const [a, b] = [idOf('a'), idOf('b')];
    expect(await idsOf(encoder, literal('a'), tokenIds([b]), literal('b'))).toEqual([a, b, b]);
    expect(await idsOf(encoder, literal('a'), tokenIds([]), template(''), literal('b'))).toEqual([idOf('ab')]);
  });

  it.each([
    ['the worker', [literal('a')]],
    ['the template', [template(''), template('<s>a')]],
    ['a list of ids', [tokenIds([bos]), literal('a')]],
  ])('has one BOS, from %s', async (_, segments) => {
    expect([...(await encoder.encode({ segments, addBos: true })).ids]).toEqual([bos, idOf('a')]);
  });

  it('gets no BOS if the model wants none', async () => {
    const { ids } = await toyTokenizer('byte-level').encoder.encode({ segments: [literal('a')], addBos: true });
    expect([...ids]).toEqual([idOf('a')]);
  });

  it('encodes a lone surrogate as a replacement character', async () => {
    expect(await idsOf(encoder, literal('a\ud83db\udc00'))).toEqual(await whole('a\ufffdb\ufffd'));
  });

  it('loses no character of a text with no word end', async () => {
    const text = `.${'😀'.repeat(40_000)}`;
    expect(bytesOf(await idsOf(encoder, literal(text))).toString() === text).toBe(true);
  });

  it('puts each message start on the token that holds its first byte', () => {
    const message = fc.oneof(
      textOf(WORDS, 1).map((text) => literal(text)),
      textOf(WORDS, 1200).map((text) => literal(text)),
      textOf(WORDS).map((text) => template(`<|end|>${text}`)),
    );
    return fc.assert(
      fc.asyncProperty(fc.array(message, { maxLength: 6 }), async (messages) => {
        const segments = messages.map((segment, messageIndex) => ({ ...segment, messageIndex }));
        const { ids, messageStarts } = await encoder.encode({ segments, addBos: true });
        expect(messageStarts.map((start) => start.messageIndex)).toEqual([...messages.keys()]);
        let offset = '<s>'.length;
        for (const [index, { position }] of messageStarts.entries()) {
          expect(bytesOf(ids.subarray(0, position)).length).toBeLessThanOrEqual(offset);
          expect(bytesOf(ids.subarray(0, position + 1)).length).toBeGreaterThan(offset);
          offset += Buffer.byteLength(String(messages[index]?.content?.value));
        }
      }),
      { ...seeded, numRuns: 40, endOnFailure: true },
    );
  });

  it('can be resumed after its system prompt, at its last messages and at its last token', async () => {
    const messages = Array.from({ length: 10 }, (_, index) => tokenIds([1, 2, 3], index));
    expect(resumePoints(await encoder.encode(promptOf(...messages)))).toEqual([3, 18, 21, 24, 27, 29]);
  });

  it('is refused for an id outside the vocabulary', async () => {
    await expect(idsOf(encoder, tokenIds([encoder.vocabulary.size]))).rejects.toThrow(InvalidPrompt);
  });

  it('is not read far past its limit', async () => {
    const seen = watchLibrary();
    const numbers = Array.from({ length: 30_000 }, (_, index) => index).join(' ');
    await expect(encoder.encode(promptOf(literal(numbers)), { limit: 30_000 })).rejects.toThrow(PromptTooLong);
    expect(seen().join('').length).toBeGreaterThan(0);
    expect(seen().join('').length).toBeLessThan(numbers.length / 3);
  });

  it('is not read on after a cancel', async () => {
    const seen = watchLibrary();
    const cancel = new AbortController();
    const encoding = encoder.encode(promptOf(template('one<s>two<s>three')), { signal: cancel.signal });
    cancel.abort();
    await expect(encoding).rejects.toThrow('aborted');
    expect(seen().join('')).not.toContain('two');
  });
});

describe('the cache of ids', () => {
  const turns = (count: number) =>
    Array.from({ length: count }, (_, index) => [template('<s>user\n'), literal(`message ${index}`)]).flat();

  it('leaves only the new message of a history to the library', async () => {
    const { encoder } = toyTokenizer('byte-level');
    await idsOf(encoder, ...turns(20));
    const seen = watchLibrary();
    await idsOf(encoder, ...turns(21));
    expect(seen()).toEqual([expect.stringContaining('message 20')]);
  });

  it('leaves only the end of a growing text that has no control tokens', async () => {
    const { encoder } = toyTokenizer('byte-level');
    const text = Array.from({ length: 10_000 }, (_, index) => index).join(' ');
    await idsOf(encoder, literal(text));
    const seen = watchLibrary();
    await idsOf(encoder, literal(`${text} and more`));
    expect(seen().join('').length).toBeLessThan(text.length / 10);
  });

  it('shares the work of requests that arrive together', async () => {
    const { encoder } = toyTokenizer('byte-level');
    const seen = watchLibrary();
    await Promise.all([idsOf(encoder, ...turns(3)), idsOf(encoder, ...turns(3))]);
    expect(seen()).toHaveLength(3);
  });
});

it('refuses a tokenizer that is not BPE, by name', () => {
  expect(() => new PromptEncoder('{"model":{"type":"Unigram","vocab":[]}}', 1)).toThrow('Unigram');
});
