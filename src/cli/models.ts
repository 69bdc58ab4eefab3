/** The commands that show and remove what is on this machine. */
import { Command } from 'commander';
import { SERVE_FLAGS } from '../settings/flags.js';
import type { ServeSettings } from '../settings/types.js';
import { withHelp } from './help.js';
import { optionsOf, writeOneLine } from './options.js';
import { addTargetOptions } from './server-options.js';

function command(name: string, description: string, ...serveFlags: Array<keyof ServeSettings>): Command {
  const made = new Command(name).description(description).configureOutput({ outputError: writeOneLine });
  const flags = SERVE_FLAGS.filter((flag) => (serveFlags as string[]).includes(flag.name));
  for (const option of flags.flatMap(optionsOf)) made.addOption(option);
  return made;
}

export function modelCommands(): Command[] {
  const list = command('list', 'list the models on this machine', 'modelsDir', 'models')
    .alias('ls')
    .option('--json', 'print JSON, with the path of each model')
    .action(async (flags) => (await import('./models/list.js')).listModels(flags));
  const ps = addTargetOptions(command('ps', 'list the models that a running server has loaded')).action(async (flags) =>
    (await import('./models/ps.js')).listLoaded(flags),
  );
  const rm = command('rm', "remove models from Rekindle's own cache")
    .argument('<model...>', 'a name as "list" shows it')
    .action(async (names) => (await import('./models/rm.js')).removeModels(names));
  const kv = command('kv', 'show how much KV is saved, or clear it', 'stateDir')
    .option('--clear', 'remove all saved KV and transcripts')
    .action(async (flags) => (await import('./models/kv.js')).showSavedKv(flags));
  return [
    withHelp(list, { examples: [['list'], ['list --models-dir ~/models --json']] }),
    withHelp(ps, { examples: [['ps'], ['ps --url http://127.0.0.1:11434']] }),
    withHelp(rm, { examples: [['rm HuggingFaceTB/SmolLM3-3B']] }),
    withHelp(kv, { examples: [['kv'], ['kv --clear']] }),
  ];
}
