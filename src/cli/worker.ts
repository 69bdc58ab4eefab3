/** `rekindle worker`. Its flags are spelled as ExecuTorch's worker spells them, so that one can replace the other. */
import { Command } from 'commander';
import { WORKER_FLAGS, workerArguments } from '../settings/flags.js';
import { respeller, UNDER_SERVE } from '../settings/respell.js';
import type { WorkerSettings } from '../settings/types.js';
import { messageOf } from '../worker/errors.js';
import { Lifetime } from '../worker/lifetime.js';
import { withHelp } from './help.js';
import { optionsOf, writeOneLine } from './options.js';

/** Commander keeps the underscores in the keys of what it has parsed. */
async function start(parsed: Record<string, unknown>): Promise<void> {
  const entries = WORKER_FLAGS.map(({ name, long }) => [name, parsed[long.slice(2)]]);
  const settings: WorkerSettings = Object.fromEntries(entries);
  const respell = process.env[UNDER_SERVE] ? undefined : respeller('worker', settings);
  const lifetime = new Lifetime(respell);
  try {
    const { runWorker } = await import('../worker/run.js');
    await runWorker(settings, lifetime, respell);
  } catch (error) {
    lifetime.fail(messageOf(error));
  }
}

export function workerCommand(): Command {
  const command = new Command('worker')
    .summary('hold a model for "serve"')
    .description('hold a model and serve it over gRPC on a Unix socket ("serve" starts one by itself)')
    .configureOutput({ outputError: (text, write) => writeOneLine(text, write, 'rekindle worker') })
    .action(start);
  for (const option of WORKER_FLAGS.flatMap(optionsOf)) command.addOption(option);
  return withHelp(command, {
    common: WORKER_FLAGS.filter(({ required, bench }) => required || bench).map(({ long }) => long),
    examples: [[`worker ${workerArguments({ modelPath: 'model.gguf', socket: '/tmp/worker.sock' }).join(' ')}`]],
  });
}
