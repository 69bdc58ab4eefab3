/** `run`, `chat` and `launch` on a library of tiny models, with real workers. */
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { launch, scratchFolder, serve } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { gguf, homeVariables } from './stores.js';

const home = scratchFolder();
const env = { ...homeVariables(home.path), PATH: process.env.PATH };
const flags = ['--models', join(home.path, 'models.json'), '--threads', '1'];

beforeAll(() => {
  writeFiles(home.path, {
    '.cache/llama.cpp/a.gguf': gguf(1),
    '.cache/llama.cpp/b.gguf': gguf(2),
    '.ollama/models/manifests/registry.ollama.ai/library/cut/latest': '{"layers": [',
    'models.json': { '*': { treads: 1 } },
  });
});
afterAll(() => home.remove());

function command(...args: string[]) {
  const { child, exited } = launch(args, env);
  child.stdin.end();
  return exited;
}

it('run tells of a wrong setting and of a context that is cut, and not of other models', async () => {
  const { status, stderr } = await command('run', 'a', 'Hi', ...flags, '--max-tokens', '2', '--max-context', '1m');
  const told = stderr.join('\n');
  expect(status).toBe(0);
  expect(told).toMatch(/--max-context \d+ is cut to the \d+ tokens that a was trained for/);
  expect(told).toContain('"treads"');
  expect(told).not.toContain('cut:latest');
});

it('chat asks the model that it names where none has been used, and launch loads its own', async () => {
  const server = await serve(flags, env);
  onTestFinished(() => server.stop());
  expect(await command('chat', 'Hi', '--url', server.url, '--max-tokens', '2')).toMatchObject({ status: 0 });
  const { stderr } = await command('launch', 'pi', '--url', server.url, '--model', 'b', '--print');
  expect(stderr).toEqual([expect.stringMatching(/or more: it was trained for \d+, so choose another model$/)]);
  expect(server.log('model_loaded').map(({ model }) => model)).toEqual(['a', 'b']);
});
