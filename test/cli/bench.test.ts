import { describe, expect, it } from 'vitest';
import { launch } from '../support/server/serve.js';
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

  it('counts the guesses of a draft on a text', async () => {
    const plan = ['--depths', '30', '--widths', '2', '--prefill', '0', '--decode', '20', '--runs', '1'];
    const flags = ['--draft-path', tinyModel(), '--draft-length', '3', '--text', import.meta.filename, '--json'];
    const { stdout } = await launch(['bench', tinyModel(), '--device', 'cpu', ...flags, ...plan]).exited;
    expect(JSON.parse(stdout.join('\n')).results).toMatchObject([{ draftedTokens: 30, acceptedTokens: 30 }]);
  });

  it.each([
    [['--widths', '1,x'], /--widths.*integer from 1 to 64/],
    [['--depths', '100000', '--kv-memory', '1MiB'], /needs .* of KV memory/],
  ])('refuses %j in one line', async (flags, cause) => {
    const { status, stderr } = await launch(['bench', await tinyModel(), ...flags]).exited;
    expect({ status, stderr }).toEqual({ status: 1, stderr: [expect.stringMatching(cause)] });
  });
});
