/** Runs the compiled `rekindle` command as a user would. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import OpenAI from 'openai';
import { vi } from 'vitest';
import { compiledPath } from '../../../src/paths.js';
import { WorkerLink } from '../../../src/supervisor/link.js';

export const eventually = <T>(check: () => T) => vi.waitFor(check, { timeout: 60_000, interval: 10 });

export function scratchFolder() {
  const path = mkdtempSync(join(tmpdir(), 'rk-'));
  const file = (name: string, content: string, mode?: number) => {
    writeFileSync(join(path, name), content, { mode });
    return join(path, name);
  };
  return { path, file, remove: () => rmSync(path, { recursive: true, force: true }) };
}

export function launch(args: string[], env: NodeJS.ProcessEnv = {}) {
  const state = scratchFolder();
  const child = spawn(process.execPath, [compiledPath('cli/main.js'), ...args], {
    env: { ...process.env, REKINDLE_API_KEY: '', XDG_STATE_HOME: state.path, ...env },
  });
  const [stdout, stderr]: string[][] = [[], []];
  createInterface({ input: child.stdout }).on('line', (line) => stdout.push(line));
  createInterface({ input: child.stderr }).on('line', (line) => stderr.push(line));
  const exited = once(child, 'close').then(async ([status]) => {
    // The worker of a killed server may still be saving its KV there.
    await eventually(state.remove);
    return { status, stdout, stderr };
  });
  return { child, stateFolder: join(state.path, 'rekindle'), stdout, stderr, exited };
}

export async function serve(args: string[], env: NodeJS.ProcessEnv = {}) {
  const temporary = scratchFolder();
  const port = args.includes('--uds') || args.includes('--port') ? [] : ['--port', '0'];
  const run = launch(['serve', ...port, ...args], { TMPDIR: temporary.path, ...env });
  const url = await new Promise<string>((resolve, reject) => {
    run.child.stdout.on('data', () => {
      const address = run.stdout.at(-1)?.match(/^Listening on (.*)/)?.[1];
      if (address) resolve(address);
    });
    run.exited.then(() => reject(new Error(`the server did not start: ${run.stderr.join('\n')}`)));
  }).catch((error) => {
    temporary.remove();
    throw error;
  });
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 });
  const post = (path: string, body: unknown, init: RequestInit = {}) =>
    fetch(url + path, { method: 'POST', body: typeof body === 'string' ? body : JSON.stringify(body), ...init });
  return {
    ...run,
    url,
    client,
    post,
    temporary: temporary.path,
    /** Through the SDK, which passes on the fields that it does not know. */
    chat: (body: object, options?: object) => client.chat.completions.create(body, options),
    /** The status and the members of the error. */
    async refusal(body: unknown, init?: RequestInit, path = '/v1/chat/completions') {
      const response = await post(path, body, init);
      return { status: response.status, ...(await response.json()).error };
    },
    log: (name: string) =>
      run.stderr.flatMap((line) => (line.startsWith('{') ? [JSON.parse(line)] : [])).filter(({ msg }) => msg === name),
    async workerStats() {
      const link = await WorkerLink.connect(join(temporary.path, readdirSync(temporary.path)[0], 'worker.sock'));
      return link.stats().finally(() => link.close());
    },
    async stop() {
      run.child.kill('SIGTERM');
      await run.exited;
      temporary.remove();
    },
  };
}

export type Server = Awaited<ReturnType<typeof serve>>;

export const user = (content: unknown) => ({ role: 'user', content });

export const bookTool = {
  type: 'function',
  function: {
    name: 'book',
    description: 'Books a hotel room.',
    parameters: {
      type: 'object',
      properties: { room: { type: 'string', enum: ['Attic', 'Garden'] }, nights: { type: 'integer' } },
      required: ['room', 'nights'],
    },
  },
};

export const weatherTool = {
  type: 'function',
  function: {
    name: 'get_weather',
    description: 'Get the current weather in a city.',
    parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
  },
};

/** The data of each event of a stream. */
export async function eventsOf(response: Response) {
  const frames = (await response.text()).split('\n\n').filter((frame) => frame.startsWith('data: '));
  return frames.map((frame) => (frame === 'data: [DONE]' ? '[DONE]' : JSON.parse(frame.slice('data: '.length))));
}
