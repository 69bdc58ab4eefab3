/** A server that a command starts, known only by its OpenAI API. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type OpenAI from 'openai';

const POLL_MS = 50;
const POLLS_BEFORE_HINT = 600;

export interface RunningServer {
  /** The first that it lists. */
  model: string;
  stop(): Promise<void>;
}

/** The SDK leaves a listener on a call's signal, so each call gets a signal of its own. */
export const callOptions = (signal?: AbortSignal): OpenAI.RequestOptions => ({
  signal: signal && AbortSignal.any([signal]),
});

const firstModel = (client: OpenAI, signal?: AbortSignal): Promise<string | undefined> =>
  client.models.list(callOptions(signal)).then(
    ({ data }) => data[0]?.id,
    () => undefined,
  );

/** Resolves once the server lists a model. It saves and caches under `home`, if it follows the XDG variables. */
export async function startServer(
  [program = '', ...args]: string[],
  client: OpenAI,
  home: string,
  signal?: AbortSignal,
): Promise<RunningServer> {
  if (await firstModel(client, signal)) throw new Error(`another server already answers at ${client.baseURL}`);
  const env = { ...process.env, XDG_STATE_HOME: `${home}/state`, XDG_CACHE_HOME: `${home}/cache` };
  const child = spawn(program, args, { env, stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  child.stderr.on('data', (text) => {
    log = `${log}${text}`.slice(-2000);
  });
  await once(child, 'spawn');
  const closed = once(child, 'close');
  const stop = async (): Promise<void> => {
    child.kill();
    await closed;
  };
  for (let polls = 0; child.exitCode === null && child.signalCode === null && !signal?.aborted; polls++) {
    const model = await firstModel(client, signal);
    if (model) return { model, stop };
    if (polls === POLLS_BEFORE_HINT) console.error(`Still waiting for ${program}: is ${client.baseURL} its address?`);
    await sleep(POLL_MS);
  }
  await stop();
  throw new Error(`${program} ended before it listed a model at ${client.baseURL}:\n${log}`);
}
