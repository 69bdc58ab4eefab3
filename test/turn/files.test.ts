import fc from 'fast-check';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { joinParts, unreadablePart } from '../../src/api/parts.js';
import { FileReader } from '../../src/turn/files/reader.js';
import { textOfFile } from '../../src/turn/files/text.js';
import { JobThread } from '../../src/turn/job-thread.js';
import { DEFAULT_LIMITS } from '../../src/turn/limits.js';
import { lines, pdf } from '../support/pdf.js';

afterEach(() => vi.restoreAllMocks());

const base64 = (content: string | Buffer) => Buffer.from(content).toString('base64');
const utf16 = Buffer.from('\ufeffone café\r\ntwo teas', 'utf16le');

describe("a file's text", () => {
  it.each([
    ['bare base64', base64('one café\ntwo teas')],
    ['a data URL', `data:application/octet-stream;base64,${base64('one café\ntwo teas')}`],
    ['a data URL of percent escapes', 'data:text/plain,one%20caf%C3%A9%0Atwo%20teas'],
    ['a file with a BOM and CRLF', base64('\ufeffone café\r\ntwo teas')],
    ['UTF-16', base64(utf16)],
    ['a PDF', base64(pdf([lines('one café', 'two teas')]))],
  ])('is read from %s', async (_, data) => expect(await textOfFile(data, 10_000)).toBe('one café\ntwo teas'));

  it("has a PDF's pages in order, with Chinese and with hyphens", async () => {
    const pages = [lines('A well-', 'kept page'), '', 'BT /Han 12 Tf 72 720 Td <C4E3BAC3> Tj ET'];
    expect(await textOfFile(base64(pdf(pages)), 10_000)).toBe('A well-kept page\n\n你好');
  });

  it.each([
    ['nothing is ever fetched', 'https://example.com/a.pdf'],
    ['neither text nor a PDF', base64('PK\x03\x04\x14\0')],
    ['a PDF that does not open', base64('%PDF-1.4 cut')],
    ['a PDF without text', base64(pdf(['0 0 9 9 re f']))],
    ['its size is over the limit of 2000 bytes', base64('a'.repeat(2001))],
    ['its text is over the limit of 2000 bytes', base64(pdf([lines(...Array(45).fill('word '.repeat(10)))]))],
  ])('is refused: %s', (cause, data) => expect(textOfFile(data, 2000)).rejects.toThrow(cause));
});

describe('the reader', () => {
  const { signal } = new AbortController();
  const withFile = (content: string | Buffer) => ({
    role: 'user',
    ...joinParts([{ param: 'here', noun: 'file', data: base64(content) }]),
  });
  const reply = { role: 'assistant', content: 'Yes.', reasoning: '', calls: [] };

  it('reads a history once', async () => {
    const run = vi.spyOn(JobThread.prototype, 'run');
    const reader = new FileReader(DEFAULT_LIMITS);
    const history = [withFile('\0'), reply, withFile('Text')];
    const first = await reader.inline(history, signal);
    expect(await reader.inline([...history, reply], signal)).toEqual([...first, reply]);
    expect(run).toHaveBeenCalledTimes(2);
  });

  it('ends a file that takes too long, and does not try it again in a history', async () => {
    const run = vi.spyOn(JobThread.prototype, 'run');
    const reader = new FileReader({ ...DEFAULT_LIMITS, fileTimeoutMs: 300 });
    const forms = Array.from({ length: 12 }, (_, at) => `/F${at + 1} Do `.repeat(10));
    const endless = withFile(pdf(['/F0 Do'], [...forms, lines('a')]));
    await expect(reader.inline([endless], signal)).rejects.toThrow('limit of 0.3 s (--file-timeout)');
    expect((await reader.inline([endless, reply], signal))[0].content).toMatch(/^\[The file was left out here/);
    expect(run).toHaveBeenCalledTimes(1);
  });

  it("limits the time of all files together, and charges the newest nothing for the history's", async () => {
    let now = 0;
    vi.spyOn(performance, 'now').mockImplementation(() => now);
    vi.spyOn(JobThread.prototype, 'run').mockImplementation(async () => {
      now += 600;
      return 'Text';
    });
    const reader = new FileReader({ ...DEFAULT_LIMITS, fileTimeoutMs: 1000 });
    const read = await reader.inline([...['a', 'b', 'c'].map(withFile), reply, withFile('d')], signal);
    expect(read.map(({ content }) => content.includes('--file-timeout'))).toEqual([false, false, true, false, false]);
  });

  it('limits the text of all files together', async () => {
    const reader = new FileReader({ ...DEFAULT_LIMITS, bodyBytes: 1000 });
    const file = withFile('a'.repeat(600));
    await expect(reader.inline([file, reply, file], signal)).rejects.toThrow('--max-body-bytes');
  });

  it('keeps texts, images and files in their order', async () => {
    const reader = new FileReader(DEFAULT_LIMITS);
    const parts = { t: 't', i: { url: '' }, f: unreadablePart('part', 'here') };
    const keepsOrder = async (kinds: string[]) => {
      const given = { role: 'tool', ...joinParts(kinds.map((kind) => parts[kind])) };
      const [{ content, images = [] }] = await reader.inline([given], signal);
      const marked = images.reduceRight(
        (text, { offset }) => `${text.slice(0, offset)}i${text.slice(offset)}`,
        content,
      );
      expect(marked.replace(/\[The [^\]]*it\.\]/g, 'f').replaceAll('\n', '')).toBe(kinds.join(''));
    };
    await fc.assert(fc.asyncProperty(fc.array(fc.constantFrom('t', 'i', 'f')), keepsOrder), { seed: 1 });
  });
});
