import { Command } from 'commander';
import { readPackage } from '../paths.js';
import { benchCommand } from './bench.js';
import { chatCommand, runCommand } from './chat.js';
import { doctorCommand } from './doctor.js';
import { fitCommand } from './fit.js';
import { withHelp } from './help.js';
import { launchCommand } from './launch.js';
import { modelCommands } from './models.js';
import { writeOneLine } from './options.js';
import { pullCommand } from './pull.js';
import { serveCommand } from './serve.js';
import { workerCommand } from './worker.js';

export function createProgram(): Command {
  // Each command imports its heavy modules inside its action: the worker never loads Hono, nor the server the addon.
  const commands = [
    runCommand(),
    launchCommand(),
    serveCommand(),
    chatCommand(),
    fitCommand(),
    pullCommand(),
    ...modelCommands(),
    benchCommand(),
    doctorCommand(),
    workerCommand(),
  ];

  const { version, description } = readPackage();
  const program = new Command('rekindle').description(description).version(version);
  for (const command of commands) program.addCommand(command);
  program.configureOutput({
    outputError(text, write) {
      const hint = text.startsWith('error: unknown option')
        ? '. Flags follow a command, as in "rekindle serve MODEL"'
        : '';
      writeOneLine(text.trim() + hint, write);
    },
  });
  return withHelp(program, {
    examples: [
      ['run HuggingFaceTB/SmolLM3-3B', 'chat in the terminal'],
      ['launch pi --model HuggingFaceTB/SmolLM3-3B', 'start a coding agent'],
      ['serve --library', 'serve all your models'],
      ['serve --help', "a command's flags"],
    ],
  });
}
