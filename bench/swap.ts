/**
 * The time to the first token of a long conversation's next turn, after another model has answered in between.
 * `node dist/bench/swap.js A.gguf B.gguf --llama-cpp FOLDER [--tokens 6000] [--rounds 3] [--threads 2]`
 */
import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { bundledPath } from '../src/paths.js';
import { chat, exchange, historyOf } from './long-chat.js';
import { alternate, type Entrant } from './peer/alternate.js';
import { type Server, start } from './peer/servers.js';

const { values, positionals } = parseArgs({
  options: {
    'llama-cpp': { type: 'string' },
    tokens: { type: 'string', default: '6000' },
    rounds: { type: 'string', default: '3' },
    threads: { type: 'string', default: '2' },
  },
  allowPositionals: true,
});
const [first, second] = positionals;
const peerFolder = values['llama-cpp'];
if (!first || !second || !peerFolder) throw new Error("name two GGUF files, and the folder of llama.cpp's programs");

const CONTEXT = '8192';
const history = historyOf(Number(values.tokens));

/** The replies in the history are fixed, so that both servers get the same requests. */
function turn(round: number): object[] {
  const later = Array.from({ length: round + 1 }, (_, at) => exchange(1000 + at)).flat();
  return [...history, ...later.slice(0, -1)];
}

const rows: object[] = [];
const ask = (server: Server, model: string, messages: object[]): ReturnType<typeof chat> =>
  chat(server.url, messages, { model, max_tokens: 4, temperature: 0 });

/** The timed request follows B's reply at once, so Rekindle's figure includes its wait for B to be idle. */
function entrant(name: string, server: Server): Entrant {
  return {
    name,
    async measure(round) {
      if (round === 0) await ask(server, 'A', turn(0));
      await ask(server, 'B', [{ role: 'user', content: 'Name a colour.' }]);
      const { firstTokenMs, timings } = await ask(server, 'A', turn(round + 1));
      const { cached_tokens, cache_n, prefill_tokens, prompt_n, reuse_reason } = timings as unknown as Record<
        string,
        unknown
      >;
      const tokens = { reused: cached_tokens ?? cache_n, computed: prefill_tokens ?? prompt_n };
      rows.push({ round, server: name, 'first token, ms': Math.round(firstTokenMs), ...tokens, reason: reuse_reason });
      return firstTokenMs;
    },
  };
}

const folder = mkdtempSync(join(tmpdir(), 'rekindle-swap-'));
const servers: Server[] = [];
try {
  const models = join(folder, 'models');
  mkdirSync(models);
  symlinkSync(resolve(first), join(models, 'A.gguf'));
  symlinkSync(resolve(second), join(models, 'B.gguf'));
  const shared = ['--models-dir', models, '--threads', values.threads];
  const ourFlags = ['--max-context', CONTEXT, '--device', 'cpu', '--state-dir', join(folder, 'state')];
  const ours = await start(process.execPath, [bundledPath('cli/main.js'), 'serve', ...shared, ...ourFlags]);
  servers.push(ours);
  const peer = await start(join(peerFolder, 'llama-server'), [
    ...shared,
    '--models-max',
    '1',
    '-c',
    CONTEXT,
    '-np',
    '1',
  ]);
  servers.push(peer);
  const result = await alternate(entrant('rekindle', ours), [entrant('llama.cpp', peer)], Number(values.rounds), true);
  console.table(rows);
  console.log(
    `Medians: ${Math.round(result.ours)} ms against ${Math.round(result.peer)} ms, ${result.ratio.toFixed(1)} times sooner`,
  );
} finally {
  await Promise.all(servers.map((server) => server.stop()));
  rmSync(folder, { recursive: true, force: true });
}
