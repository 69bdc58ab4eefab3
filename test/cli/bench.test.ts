import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { measure, randomTokens } from '../../src/cli/bench/measure.js';
import { benchServer } from '../../src/cli/bench/server.js';
import { bytesForOneToken } from '../../src/cli/bench/token-bytes.js';
import { Client } from '../../src/cli/client.js';
import { launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

describe('rekindle bench', () => {
  it('reports every depth and width as JSON', async () => {
    const plan = ['--depths', '0,40', '--widths', '1,3', '--prefill', '20', '--decode', '4', '--runs', '1'];
    const { status, stdout } = await launch(['bench', await tinyModel(), '--device', 'cpu', '--json', ...plan]).exited;
    expect(status).toBe(0);
    const { results, bandwidth } = JSON.parse(stdout.join('\n'));
    expect(results.map(({ test, depth, requests }) => `${test} ${depth} ${requests}`)).toEqual(
      [0, 40].flatMap((depth) => [`prefill ${depth} 1`, `decode ${depth} 1`, `decode ${depth} 3`]),
    );
    expect(bandwidth).toBeGreaterThan(0);
    for (const row of results) {
      expect(row.tokensPerSecond).toBeGreaterThan(0);
      expect('bandwidthShare' in row).toBe(row.test === 'decode' && row.requests === 1);
    }
  });

  it('holds each run against the bandwidth of its own moment', async () => {
    // The machine slows down threefold, and then recovers. A token always takes as long as reading 8 bytes.
    const rates = [24, 8, 8, 16];
    let moment = -1;
    const engine = {
      async generate({ maxTokens }) {
        const decodeMs = (1000 * 8 * (maxTokens - 1)) / rates[Math.floor(Math.max(0, moment) / 2)];
        return { tokens: Array(maxTokens), decodeMs, acceptedTokens: 0 };
      },
    };
    const plan = { depths: [0], widths: [1, 2], prefill: 0, decode: 4, runs: rates.length };
    const shares = [];
    for await (const row of measure(engine, randomTokens(9), plan, () => rates[Math.floor(++moment / 2)]))
      shares.push(row.tokensPerByte);
    expect(shares).toEqual([expect.closeTo(1 / 8), undefined]);
  });

  it('counts only the weights that a token reads', () => {
    const { spec } = openCheckpoint(tinyModel({ family: 'gpt_oss', expertType: 'MXFP4' }));
    const bytes = (changes: object) => bytesForOneToken({ ...spec, ...changes }, 'f16', 0);
    const table = { ...spec.embedding, type: 'Q8_0', quantizeTo: undefined, rows: 100, columns: 64 };
    const bare = { layers: [], finalNorm: { weight: 1 }, embedding: table };
    expect(bytes({ ...bare, head: undefined })).toBe(100 * 68);
    expect(bytes({ ...bare, head: { ...table, type: 'F16' }, layerInputs: { embedding: table } })).toBe(100 * 128);

    const [gate, up, down] = Array(3).fill({ weight: table });
    const mixer = { kind: 'attention', kvHeads: 2, headSize: 64, window: 10 };
    const layers = [{ mixer, feedForward: [{ kind: 'experts', experts: 4, used: 1, gate, up, down }] }];
    expect(bytesForOneToken({ ...bare, layers }, 'f16', 50)).toBe(100 * 68 + (3 * 100 * 68) / 4 + 10 * 2 * 2 * 64 * 2);
  });

  it('counts the guesses of a draft on a text', async () => {
    const plan = ['--depths', '30', '--widths', '2', '--prefill', '0', '--decode', '20', '--runs', '1'];
    const flags = ['--draft-path', tinyModel(), '--draft-length', '3', '--text', import.meta.filename, '--json'];
    const { stdout } = await launch(['bench', tinyModel(), '--device', 'cpu', ...flags, ...plan]).exited;
    expect(JSON.parse(stdout.join('\n')).results).toMatchObject([{ draftedTokens: 30, acceptedTokens: 30 }]);
  });

  it('reads a text as UTF-16 where it has that mark', async () => {
    const folder = scratchFolder();
    const text = folder.file('empty.txt', Buffer.from('\uFEFF', 'utf16le'));
    const { stderr } = await launch(['bench', tinyModel(), '--text', text]).exited.finally(folder.remove);
    expect(stderr).toEqual([expect.stringContaining('holds no text')]);
  });

  it.each([
    [['--widths', '1,x'], /--widths.*integer from 1 to 64/],
    [['--depths', '100000', '--kv-memory', '1MiB'], /needs .* of KV memory/],
    [['--url', 'localhost:8000'], /It must be a URL/],
  ])('refuses %j in one line', async (flags, cause) => {
    const { status, stderr } = await launch(['bench', await tinyModel(), ...flags]).exited;
    expect({ status, stderr }).toEqual({ status: 1, stderr: [expect.stringMatching(cause)] });
  });
});

describe('rekindle bench --url', () => {
  const chunk = (delta: object, finish?: string) => ({ choices: [{ delta, finish_reason: finish }] });
  /** A word is two tokens. */
  const promptTokens = ({ messages }) => 10 + 2 * messages[0].content.trim().split(/\s+/).length;

  it('gives the rates of a server whose clock is known', async () => {
    let now = 0;
    let queue = Promise.resolve();
    onTestFinished(() => void vi.restoreAllMocks());
    vi.spyOn(performance, 'now').mockImplementation(() => now);
    const write = vi.spyOn(process.stdout, 'write').mockReturnValue(true);
    // It answers one request at a time: 50 ms to the first token, and 10 ms for each after it.
    vi.spyOn(Client.prototype, 'stream').mockImplementation(async function* (body) {
      const earlier = queue;
      let done: () => void;
      queue = new Promise((resolve) => {
        done = resolve;
      });
      await earlier;
      yield chunk({ role: 'assistant', content: '' });
      for (let token = 0; token < body.max_tokens; token++) {
        now += token === 0 ? 50 : 10;
        yield chunk({ reasoning_content: 'x' });
      }
      yield { choices: [], usage: { prompt_tokens: promptTokens(body), completion_tokens: body.max_tokens } };
      done();
    });
    await benchServer('any', { depths: [40], widths: [1, 2], prefill: 100, decode: 5, runs: 3, json: true });
    expect(JSON.parse(write.mock.lastCall[0]).results).toEqual([
      { test: 'prefill', depth: 40, requests: 1, tokens: 100, tokensPerSecond: 2000, firstTokenMs: 50 },
      { test: 'decode', depth: 40, requests: 1, tokens: 5, tokensPerSecond: 100, firstTokenMs: 50 },
      { test: 'decode', depth: 40, requests: 2, tokens: 5, tokensPerSecond: 10_000 / 150, firstTokenMs: 100 },
    ]);
  });

  it("times the first model of a server that takes only OpenAI's fields, with no prompt twice", async () => {
    const prompts: string[] = [];
    const used = new Set();
    const server = createServer(async (request, response) => {
      // As with llama-server after a stream, a connection that looks reusable is not.
      if (used.has(request.socket)) return request.socket.destroy();
      used.add(request.socket);
      if (request.headers.authorization !== 'Bearer sesame') return response.writeHead(401).end();
      if (request.url === '/v1/models') return response.end('{"data":[{"id":"other"}]}');
      const body = await json(request);
      if ('ignore_eos' in body || body.model !== 'other') return response.writeHead(400).end();
      prompts.push(body.messages[0].content);
      const usage = { prompt_tokens: promptTokens(body), completion_tokens: Math.min(3, body.max_tokens) };
      const chunks = [chunk({ content: 'a' }), chunk({ content: 'b' }, 'stop'), { choices: [], usage }];
      response.end(`${chunks.map((each) => `data: ${JSON.stringify(each)}\r\n\r\n`).join('')}data: [DONE]\r\n\r\n`);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const url = `http://127.0.0.1:${server.address().port}`;
    const { stdout } = await launch(['bench', '--url', `${url}/v1`, '--api-key', 'sesame', '--widths', '2']).exited;
    expect(stdout.map((line) => line.trim().split(/ +/).slice(0, 4).join(' '))).toEqual([
      `other at ${url}`,
      '',
      'test depth requests tokens',
      'prefill 0 1 512',
      'decode 0 2 2',
    ]);
    expect(new Set(prompts.filter((prompt) => prompt.length > 500)).size).toBe(3);
  });
});
