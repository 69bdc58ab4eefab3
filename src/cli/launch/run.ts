import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { printable } from '../../printable.js';
import { tether } from '../../supervisor/tether.js';
import { keyOf } from '../api-key.js';
import { DEFAULT_URL } from '../client.js';
import { type ServerChoice, withServer } from '../own-server.js';
import { StopSignals } from '../stop-signals.js';
import { AGENTS, type AgentName, type Invocation } from './agents.js';

export interface LaunchFlags extends ServerChoice {
  model?: string;
  print?: boolean;
}

const LEAST_CONTEXT = 32_768;
/** For an agent whose launcher was killed. */
const GRACE_MS = 5000;
/** The agents want a key even where the server has none. */
const NO_KEY = 'unused';

const warn = (line: string): unknown => process.stderr.write(`rekindle: ${printable(line)}\n`);

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** It is looked for first, so that the user need not wait for a model to hear that it is missing. */
function findAgent(name: AgentName): string {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const path = folders.map((folder) => resolve(folder, name)).find(isProgram);
  if (path) return path;
  throw new Error(`${name} is not on the PATH: install it with "npm install -g ${AGENTS[name].npmPackage}"`);
}

/** A proxy cannot reach this machine's loopback. */
function pastProxy(url: string): Record<string, string> {
  const { env } = process;
  const { hostname } = new URL(url);
  const hasProxy = Object.keys(env).some((name) => /^(https?|all)_proxy$/i.test(name) && env[name]);
  const exempt = env.no_proxy || env.NO_PROXY;
  if (!hasProxy || exempt === '*' || !['127.0.0.1', 'localhost'].includes(hostname)) return {};
  const hosts = exempt ? `${exempt},${hostname}` : hostname;
  return { NO_PROXY: hosts, no_proxy: hosts };
}

const quoted = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** For a POSIX shell. It names the key's variable, and never shows the key. */
function commandLine(name: AgentName, { args, env }: Invocation, hasKey: boolean): string {
  const variables = Object.entries(env).map(([variable, value]) => `${variable}=${quoted(value)}`);
  const key = `${AGENTS[name].keyVariable}=${hasKey ? '"$REKINDLE_API_KEY"' : NO_KEY}`;
  return `${[...variables, key, [name, ...args].map(quoted).join(' ')].join(' \\\n')}\n`;
}

/** Gives the agent the terminal until it ends, and takes over its exit status or returns the signal that ended it. */
async function handOver(
  path: string,
  { args, env }: Invocation,
  stops: StopSignals,
): Promise<NodeJS.Signals | undefined> {
  const agent = spawn(path, args, { stdio: 'inherit', env: { ...process.env, ...env } });
  tether(agent, GRACE_MS);
  const hasTerminal = [process.stdin, process.stdout, process.stderr].some(({ isTTY }) => isTTY);
  // A terminal sends its Ctrl-C to the agent too, which would take a second one as the wish to leave.
  stops.relay = (name) => void ((name !== 'SIGINT' || !hasTerminal) && agent.kill(name));
  try {
    const [status, killer] = await once(agent, 'exit');
    process.exitCode = status ?? undefined;
    return killer ?? undefined;
  } finally {
    stops.relay = undefined;
  }
}

export async function runAgent(name: AgentName, args: string[], flags: LaunchFlags): Promise<void> {
  const agent = AGENTS[name];
  const path = flags.print ? undefined : findAgent(name);
  const { own } = flags;
  await StopSignals.around((stops) =>
    withServer(flags, stops.signal, async (client) => {
      const model = await client.load(own ? undefined : flags.model, stops.signal);
      if (model.context < LEAST_CONTEXT) {
        const context = `${model.name} has a context of ${model.context} tokens`;
        const { trainedContext = LEAST_CONTEXT } = model;
        const advice =
          trainedContext < LEAST_CONTEXT
            ? `it was trained for ${trainedContext}, so choose another model`
            : 'see --max-context and --kv-memory';
        warn(`${context}, and an agent needs ${LEAST_CONTEXT} or more: ${advice}`);
      }
      // The server that was started to read the context is gone by the time that a printed line is used.
      const url = own && !path ? DEFAULT_URL : client.url;
      const invocation = agent.invoke({ ...model, url }, args, process.env);
      Object.assign(invocation.env, pastProxy(url));
      if (path) {
        invocation.env[agent.keyVariable] = client.apiKey ?? NO_KEY;
        return handOver(path, invocation, stops);
      }
      if (own) warn(`this is for: rekindle serve --library ${[own.model, ...own.args].map(quoted).join(' ')}`);
      process.stdout.write(commandLine(name, invocation, keyOf(flags) !== undefined));
    }),
  );
}
