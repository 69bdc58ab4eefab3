/** The flags with which a command names a running server, or sets up one of its own. */
import { type Command, Option } from 'commander';
import { SERVE_FLAGS } from '../settings/flags.js';
import { MODEL_FLAGS } from '../settings/scopes.js';
import { httpUrl, nonEmpty } from '../settings/values.js';
import { optionsOf } from './options.js';

export function addKeyOption(command: Command): Command {
  return command.option('--api-key <key>', "the server's key (default: REKINDLE_API_KEY)");
}

export function addTargetOptions(command: Command, urlHelp = 'the server (default: http://127.0.0.1:8000)'): Command {
  command.option('--url <url>', urlHelp, httpUrl);
  command.addOption(new Option('--uds <path>', "the server's Unix socket").argParser(nonEmpty).conflicts('url'));
  return addKeyOption(command);
}

const SHARED_FLAGS = ['modelsDir', 'models', 'modelId', 'stateDir', 'kvDisk', 'mcpConfigPath', 'logLevel'];

/**
 * Adds the flags of `serve` that bear on one model, but for those that the command has itself.
 * The list that it returns fills up as they are parsed, with the arguments for `serve`.
 */
export function addOwnServerOptions(command: Command): string[] {
  const args: string[] = [];
  const taken = command.options.map(({ long }) => long);
  const flags = SERVE_FLAGS.filter((flag) => MODEL_FLAGS.includes(flag) || SHARED_FLAGS.includes(flag.name));
  for (const flag of flags.filter(({ long }) => !taken.includes(long))) {
    const shown = flag.name === 'logLevel' ? { ...flag, default: 'silent' } : flag;
    for (const option of optionsOf(shown)) {
      command.addOption(option.conflicts(['url', 'uds']).helpGroup(`${flag.group}, for a server that it starts:`));
      command.on(`option:${option.name()}`, (value?: string) => {
        args.push(option.required ? `${option.long}=${value}` : `${option.long}`);
      });
    }
  }
  return args;
}
