import { createHash } from 'node:crypto';
import { beforeAll, describe, expect, it } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { PromptEncoder } from '../../src/worker/tokenizer/prompt-encoder.js';
import cases from '../fixtures/worker/prompt-ids.json' with { type: 'json' };
import { realModel } from '../support/real-model.js';
import { literal, promptOf, template } from './segments.js';

const path = await realModel();

describe.skipIf(!path)("SmolLM2's tokenizer", () => {
  let encoder: PromptEncoder;

  beforeAll(() => {
    const { tokenizerJson, tokenCount } = openCheckpoint(path as string);
    encoder = new PromptEncoder(tokenizerJson, tokenCount);
  });

  it.each(cases)("gives transformers' ids for $name", async ({ messages, repeats, count, sha256 }) => {
    const turns = messages.flatMap(({ role, content }) => [
      template(`<|im_start|>${role}\n`),
      literal(content.repeat(repeats)),
      template('<|im_end|>\n'),
    ]);
    const { ids } = await encoder.encode(promptOf(...turns, template('<|im_start|>assistant\n')));
    expect({ count: ids.length, sha256: createHash('sha256').update(ids.join()).digest('hex') }).toEqual({
      count,
      sha256,
    });
  });

  it('keeps every control spelling in literal text as text', async () => {
    const { vocabulary } = encoder;
    const spellings = vocabulary.addedTokens.map((token) => token.text).join('');
    expect(spellings).toContain('<|im_end|>');
    const ids = [...(await encoder.encode(promptOf(literal(spellings)))).ids];
    expect(ids.filter((id) => vocabulary.isControl(id))).toEqual([]);
    expect(Buffer.concat(ids.map((id) => vocabulary.bytesOf(id))).toString()).toBe(spellings);
  });
});
