/**
 * Generated requests for every route of the OpenAPI document, against a real worker. The server has no MCP file, so it
 * allows no MCP URL, and it never fetches an image: no generated input can make it open a connection.
 */
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { scratchFolder, serve } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { tinyVisionFolder } from '../support/tiny-vision.js';

const VERSION = '4.32.5';
const { REKINDLE_FUZZ_SECONDS: seconds = '100', REKINDLE_FUZZ_SEED: seed = '1' } = process.env;
const run = promisify(execFile);

async function installSchemathesis() {
  const folder = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), `rekindle-schemathesis-${VERSION}`);
  const program = join(folder, 'bin', 'schemathesis');
  if (!existsSync(program)) {
    await run('python3', ['-m', 'venv', folder]);
    await run(join(folder, 'bin', 'pip'), ['install', '--quiet', `schemathesis==${VERSION}`]);
  }
  return program;
}

/** Nearly every generated name would be a 404, and nearly every generated header a 400. */
const CONFIG = `
[dictionaries.models]
values = ["tiny"]
[dictionaries.sessions]
values = ["one", "two"]
[parameters]
"body.model" = { dictionary = "models", probability = 0.95 }
${['x-executorch-session-id', 'session_id', 'x-session-affinity', 'thread-id']
  .map((name) => `"header.${name}" = { dictionary = "sessions", probability = 0.95 }`)
  .join('\n')}
`;

it('Schemathesis finds no 500, and no reply that is not in the document', {
  timeout: 1000 * seconds + 600_000,
}, async () => {
  const program = await installSchemathesis();
  const folder = scratchFolder();
  const model = writeFiles(join(folder.path, 'model'), tinyVisionFolder('smolvlm'));
  // The short queue bounds `n`, since 128 long replies would use up the time.
  const sizes = '--max-context 1024 --kv-memory 64MiB --max-waiting 16';
  const flags = `--model-id tiny --threads 1 ${sizes} --tool-parser hermes --log-level warn`;
  const server = await serve([model, ...flags.split(' ')]);
  onTestFinished(() => server.stop().finally(folder.remove));
  const checks = 'not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance';
  const options =
    `--max-time ${seconds} --seed ${seed} --checks ${checks} --max-examples 25 --no-shrink --request-timeout 120 ` +
    '--max-redirects 0 --generation-database none --suppress-health-check all --warnings off --no-color';
  const config = folder.file('schemathesis.toml', CONFIG);
  const outcome = await run(
    program,
    ['--config-file', config, 'run', `${server.url}/openapi.json`, ...options.split(' ')],
    {
      cwd: folder.path,
      env: { ...process.env, NO_PROXY: '127.0.0.1' },
      maxBuffer: 64 << 20,
    },
  ).catch((failure) => failure);
  const metrics = await (await fetch(`${server.url}/metrics`)).text();

  expect(server.log('request_failed')).toEqual([]);
  expect(server.log('worker_down')).toEqual([]);
  expect(outcome.code, outcome.stdout + outcome.stderr).toBeUndefined();
  for (const api of ['chat', 'completions', 'responses', 'messages']) {
    expect(metrics, 'some requests must reach the model').toContain(`rekindle_turns_total{api="${api}"`);
  }
});
