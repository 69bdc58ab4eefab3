/** A server that lives as long as one command. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { compiledPath } from '../paths.js';
import { printable } from '../printable.js';
import { tether } from '../supervisor/tether.js';
import { keyOf } from './api-key.js';
import { Client, type Target } from './client.js';

/** If the command is killed, the worker has this long to save its KV. */
const GRACE_MS = 30_000;

export interface ServerChoice extends Target {
  /** Set if the command starts a server: the model, and the user's flags for `serve`. */
  own?: { model: string; args: string[] };
}

/** Runs `work` with a client of the chosen server. A server that it has started is gone when this resolves. */
export async function withServer<T>(
  choice: ServerChoice,
  signal: AbortSignal,
  work: (client: Client) => Promise<T>,
): Promise<T> {
  if (!choice.own) return work(new Client(choice));
  const { model, args } = choice.own;
  if (process.stderr.isTTY) process.stderr.write(`Loading ${printable(model)}\n`);
  // Other users of the machine can reach its port.
  const apiKey = keyOf(choice) ?? randomUUID();
  const command = ['serve', '--library', '--port', '0', '--log-level', 'silent', ...args, '--', model];
  // Detached, because a Ctrl-C that stops a reply or an agent's turn goes to the terminal's whole process group.
  const server = spawn(process.execPath, [compiledPath('cli/main.js'), ...command], {
    detached: true,
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, REKINDLE_API_KEY: apiKey },
  });
  tether(server, GRACE_MS);
  const exited = once(server, 'exit');
  try {
    for await (const line of createInterface({ input: server.stdout, signal })) {
      const [, url] = /^Listening on (.*)/.exec(line) ?? [];
      if (url) return await work(new Client({ url, apiKey }));
      const [, note] = /^Note +(.*)/.exec(line) ?? [];
      if (note) process.stderr.write(`rekindle: ${note}\n`);
    }
    signal.throwIfAborted();
    const [status, killer] = await exited;
    // The server has written its one line, and this command has nothing to add.
    if (status === 1) process.exit(1);
    throw new Error(`the server ended as it started (${killer ?? status})`);
  } finally {
    server.kill('SIGTERM');
    await exited;
  }
}
