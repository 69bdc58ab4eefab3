#!/usr/bin/env node
// A stand-in for --worker-bin. It notes its arguments, and passes its socket on to the scripted worker in the test.
import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';

const args = process.argv.slice(2);
const folder = process.env.SCRIPTED_FOLDER;
writeFileSync(join(folder, 'arguments.json'), JSON.stringify(args));
createServer((client) => pipeline(client, connect(join(folder, 'scripted.sock')), client, () => {})).listen(
  args[args.indexOf('--socket') + 1],
);
process.stdin.on('end', () => process.exit()).resume();
