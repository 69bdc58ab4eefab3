#!/usr/bin/env node
import { Command } from 'commander';
import { readPackage } from '../paths.js';
import { printable } from '../printable.js';
import { messageOf } from '../turn/errors.js';
import { benchCommand } from './bench.js';
import { chatCommand } from './chat.js';
import { doctorCommand } from './doctor.js';
import { modelCommands } from './models.js';
import { pullCommand } from './pull.js';
import { serveCommand } from './serve.js';
import { workerCommand } from './worker.js';

// Each command imports its heavy modules inside its action: the worker never loads Hono, nor the server the addon.
const commands = [
  serveCommand(),
  chatCommand(),
  pullCommand(),
  ...modelCommands(),
  benchCommand(),
  doctorCommand(),
  workerCommand(),
];

const { version, description } = readPackage();
const program = new Command('rekindle').description(description).version(version);
for (const command of commands) program.addCommand(command);

try {
  await program.parseAsync();
} catch (error) {
  process.stderr.write(`rekindle: ${printable(messageOf(error).replace(/\s*\n\s*/g, ' '))}\n`);
  process.exit(1);
}
