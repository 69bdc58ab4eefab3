#!/usr/bin/env node
/**
 * The `rekindle` command. If npm ran no install script, the first command that needs the engine builds it. On another
 * CPU, that command adds the kernels which are missing.
 */
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { neededKernels } from './kernel-sets.mjs';
import { ADDON, COMMAND, isCheckout, lastPlan, main, root } from './steps.mjs';

const ENGINE_COMMANDS = ['serve', 'worker', 'bench', 'doctor', 'run', 'launch'];
const options = { device: { type: 'string' }, help: { type: 'boolean', short: 'h' }, 'worker-bin': { type: 'string' } };
const { values } = parseArgs({ options, strict: false });

const isCompiled = existsSync(join(root, COMMAND));
// The stamp is written last, so a build that was interrupted has none.
const isBuilt = existsSync(join(root, `${ADDON}.stamp`));
const command = process.argv[2];
const isClient = values.url || (command === 'run' && values.uds) || (command === 'launch' && !values.model);
const needsEngine =
  ENGINE_COMMANDS.includes(command) &&
  !isClient &&
  !values.help &&
  !values['worker-bin'] &&
  !process.env.REKINDLE_ADDON;

await main(async () => {
  if (!isCompiled && !isCheckout) {
    throw new Error(
      'this copy came from git with scripts off, so it was never compiled: install it again with scripts on, or run "npm pack" in a clone and install the tarball',
    );
  }
  if (!isCompiled || (needsEngine && !isBuilt)) await (await import('./build.mjs')).setUp({ device: values.device });
  // A build without a plan is from before sets could be left out.
  const built = needsEngine && lastPlan()?.kernels;
  const missing = built ? neededKernels().filter((set) => !built.includes(set)) : [];
  if (missing.length > 0) (await import('./build.mjs')).addKernels(missing);
});
createRequire(import.meta.url)(join(root, COMMAND));
