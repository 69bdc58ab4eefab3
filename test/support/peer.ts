import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { ggufReader } from '../../src/checkpoint/gguf/reader.js';
import { packageRoot } from '../../src/paths.js';

/** A folder with llama.cpp's bin/, source/ and gguf/, and a venv/ with transformers. Undefined after a warning. */
export function peerFolder(neededBy: string) {
  if (!process.env.REKINDLE_PEER) process.stderr.write(`\nSKIPPING ${neededBy}: REKINDLE_PEER is not set\n\n`);
  return process.env.REKINDLE_PEER || undefined;
}

/** A folder with more `*.jinja` files than llama.cpp has. Undefined after a warning. */
export function furtherTemplates(neededBy: string) {
  const folder = process.env.REKINDLE_TEMPLATES;
  if (!folder) process.stderr.write(`\nSKIPPING ${neededBy}: REKINDLE_TEMPLATES is not set\n\n`);
  return folder || undefined;
}

/** The template in a file of gguf/, or one of llama.cpp's by its name. */
export function peerTemplate(peer: string, name: string): string {
  if (name.endsWith('.gguf')) return ggufReader(join(peer, 'gguf', name)).chatTemplates().chatTemplate as string;
  return readFileSync(join(peer, 'source', 'models', 'templates', `${name}.jinja`), 'utf8');
}

/** Runs a script of test/oracles/ with the peer's Python, and returns what it prints. */
export async function runOracle(peer: string, script: string, args: string[], input = '') {
  const running = promisify(execFile)(
    join(peer, 'venv/bin/python'),
    [join(packageRoot, 'test/oracles', script), ...args],
    {
      env: { ...process.env, PYTHONPATH: join(peer, 'source/gguf-py'), OMP_NUM_THREADS: '1' },
      maxBuffer: 64 << 20,
    },
  );
  running.child.stdin?.end(input);
  return (await running).stdout;
}
