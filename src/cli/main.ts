#!/usr/bin/env node
import { printable } from '../printable.js';
import { messageOf } from '../turn/errors.js';
import { createProgram } from './program.js';

async function main(): Promise<void> {
  try {
    await createProgram().parseAsync();
  } catch (error) {
    process.stderr.write(`rekindle: ${printable(messageOf(error).replace(/\s*\n\s*/g, ' '))}\n`);
    process.exit(1);
  }
}

void main();
