/** How soon input past each limit is refused, as a client sees it. `node dist/bench/limits/refusals.js` */
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { rekindle } from '../peer/servers.js';
import { loadTestSupport } from '../test-support.js';
import { type Answer, GRAMMAR_SECONDS, LIMIT_CASES, overfillQueue, SPINNING_TEMPLATE, send } from './cases.js';

const RUNS = 3;

async function writeTinyVisionModel(folder: string): Promise<string> {
  const { tinyVisionFolder } = await loadTestSupport<{ tinyVisionFolder(kind: string): object }>('tiny-vision');
  const { writeFiles } = await loadTestSupport<{ writeFiles(folder: string, files: object): string }>('tiny-model');
  return writeFiles(folder, tinyVisionFolder('smolvlm'));
}

function report(flag: string, name: string, answers: Answer[]): void {
  const wrong = answers.find(({ message }) => !message.includes(flag));
  if (wrong) throw new Error(`${name} was not refused for ${flag}: ${wrong.status} ${wrong.message}`);
  const slowest = Math.round(Math.max(...answers.map(({ ms }) => ms)));
  console.log(`${flag.padEnd(20)}${name.padEnd(40)}${String(slowest).padStart(6)} ms`);
}

const folder = mkdtempSync(join(tmpdir(), 'rekindle-limits-'));
writeFileSync(join(folder, 'spin.jinja'), SPINNING_TEMPLATE);
const flags = ['--chat-template', join(folder, 'spin.jinja'), '--state-dir', join(folder, 'state')];
flags.push('--grammar-timeout', GRAMMAR_SECONDS);
const model = await writeTinyVisionModel(join(folder, 'model'));
const server = await rekindle(flags).start({ model, threads: 1, slots: 1, context: 0 });
try {
  console.log(`The slowest of ${RUNS} runs`);
  for (const each of LIMIT_CASES) {
    const answers: Answer[] = [];
    while (answers.length < RUNS) answers.push(await send(server.url, each));
    report(each.flag, `${each.name} ${each.path ?? ''}`, answers);
  }
  report('--max-waiting', '257 at once, one run', [await overfillQueue(server.url)]);
} finally {
  await server.stop();
  rmSync(folder, { recursive: true });
}
