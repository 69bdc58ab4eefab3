/** What the scripts share. They are plain JavaScript, since they run before anything is installed. */
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = dirname(dirname(fileURLToPath(import.meta.url)));

export const COMMAND = 'dist/bundle/cli/main.cjs';

/** An installed package has `dist/` in place of the TypeScript sources. */
export const isCheckout = existsSync(join(root, 'tsconfig.json'));

export const say = (line) => console.error(`rekindle: ${line}`);

export const installed = (program) => spawnSync(program, ['--version'], { stdio: 'ignore' }).status === 0;

/** A development tool, which only a checkout has. */
export const localTool = (name) => join(root, 'node_modules', '.bin', name);

/** With `quiet`, the output is shown only if the program fails. */
export function run(program, args, { quiet = false, ...options } = {}) {
  const stdio = quiet ? 'pipe' : 'inherit';
  const result = spawnSync(program, args, { cwd: root, stdio, maxBuffer: 2 ** 28, ...options });
  if (result.status === 0) return;
  if (quiet) process.stderr.write(`${result.stdout ?? ''}${result.stderr ?? ''}`);
  throw new Error(
    `${[program, ...args].join(' ').slice(0, 200)} failed${result.error ? `: ${result.error.message}` : ''}`,
  );
}

/** Paths relative to the root. */
export function filesUnder(...paths) {
  return paths.flatMap((path) => {
    if (!existsSync(join(root, path))) return [];
    if (!statSync(join(root, path)).isDirectory()) return [path];
    return filesUnder(...readdirSync(join(root, path)).map((name) => join(path, name)));
  });
}

function digestOf({ files, settings = [] }) {
  const hash = createHash('sha256').update(JSON.stringify(settings));
  for (const file of files) hash.update(file).update(readFileSync(join(root, file)));
  return hash.digest('hex');
}

const stampOf = ({ product }) => join(root, `${product}.stamp`);

/** Whether `product` was last made from these very files and settings. */
export function isFresh(recipe) {
  const stamp = stampOf(recipe);
  return (
    existsSync(join(root, recipe.product)) && existsSync(stamp) && readFileSync(stamp, 'utf8') === digestOf(recipe)
  );
}

export function unlessFresh(recipe, make) {
  if (isFresh(recipe)) return;
  const [stamp, digest] = [stampOf(recipe), digestOf(recipe)];
  rmSync(stamp, { force: true });
  make();
  writeFileSync(stamp, digest);
}

export const ADDON = 'build/Release/rekindle.node';
const PLAN = join(root, `${ADDON}.plan`);

/** @returns {{ cuda: object, kernels: string[] } | undefined} what the addon was last built with */
export const lastPlan = () => (existsSync(PLAN) ? JSON.parse(readFileSync(PLAN, 'utf8')) : undefined);

export function keepPlan(plan) {
  writeFileSync(`${PLAN}.new`, JSON.stringify(plan));
  renameSync(`${PLAN}.new`, PLAN);
}

/** Ends the process with one line if `body` fails. */
export async function main(body) {
  try {
    await body();
  } catch (error) {
    say(error.message);
    process.exit(1);
  }
}
