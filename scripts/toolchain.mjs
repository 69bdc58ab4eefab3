/** Checks that the engine can be built here. Each failure is one line that says what to do. */
import { spawnSync } from 'node:child_process';
import { accessSync, constants, existsSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { installed, root } from './steps.mjs';

const MIN_GCC = 11;
const APT = '(on Debian or Ubuntu, "apt install g++ cmake make")';

export const nodePrefix = dirname(dirname(realpathSync(process.execPath)));

/** npm names its own copy while it runs a script. */
export const nodeGyp =
  process.env.npm_config_node_gyp ?? join(nodePrefix, 'lib/node_modules/npm/node_modules/node-gyp/bin/node-gyp.js');

function checkFolder() {
  try {
    accessSync(root, constants.W_OK);
  } catch {
    throw new Error(`the engine must be built, and ${root} is read-only: run "rekindle doctor" once as its owner`);
  }
}

function checkCompiler() {
  const [program, ...flags] = (process.env.CXX || 'c++').trim().split(/\s+/);
  const macros = spawnSync(program, [...flags, '-dM', '-E', '-x', 'c++', '-'], { input: '', encoding: 'utf8' });
  if (macros.status !== 0) throw new Error(`no C++ compiler was found: install GCC ${MIN_GCC} or later ${APT}`);
  const version = Number(macros.stdout.match(/__GNUC__ (\d+)/)?.[1]);
  // Clang claims to be GCC 4.
  if (version < MIN_GCC && !macros.stdout.includes('__clang__')) {
    throw new Error(`GCC ${version} is too old: install GCC ${MIN_GCC} or later, and name it in CXX`);
  }
}

const canUseGyp = () =>
  ['make', 'python3'].every(installed) && [nodeGyp, join(nodePrefix, 'include/node/node_api.h')].every(existsSync);

/** @returns {'cmake' | 'gyp'} */
export function chooseBuilder({ withCuda }) {
  checkFolder();
  checkCompiler();
  if (installed('cmake')) {
    if (installed('make') || installed('ninja')) return 'cmake';
    throw new Error(`neither make nor Ninja was found: install one ${APT}`);
  }
  if (withCuda) throw new Error(`the CUDA back end needs CMake: install it ${APT}, or set REKINDLE_CUDA=0`);
  if (canUseGyp()) return 'gyp';
  throw new Error(`CMake was not found: install CMake 3.18 or later ${APT}`);
}
