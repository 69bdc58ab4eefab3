/** Installs and builds whatever is missing or out of date. */
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { planCuda } from './cuda-toolkit.mjs';
import { COMMAND, filesUnder, isCheckout, isFresh, localTool, root, run, say, unlessFresh } from './steps.mjs';
import { chooseBuilder, nodeGyp, nodePrefix } from './toolchain.mjs';

export const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());

export function installPackages() {
  unlessFresh({ product: 'node_modules/.package-lock.json', files: ['package-lock.json'] }, () => {
    say('installing packages');
    const verb = existsSync(join(root, 'node_modules')) ? 'install' : 'ci';
    // An npm that runs this script hands down its own flags, such as -g.
    const here = ['--global=false', '--location=project', `--prefix=${root}`, '--dry-run=false'];
    run('npm', [verb, '--include=dev', '--include=optional', '--ignore-scripts', ...here], { quiet: true });
  });
}

export function bundle() {
  const files = filesUnder('src', 'models', 'proto/generated', 'package-lock.json', 'scripts/bundle.mjs');
  unlessFresh({ product: COMMAND, files }, () => run(process.execPath, ['scripts/bundle.mjs'], { quiet: true }));
}

export function compileTypeScript() {
  bundle();
  const files = filesUnder('src', 'models', 'bench', 'proto/generated', 'tsconfig.json');
  unlessFresh({ product: 'dist/src/cli/main.js', files }, () => run(localTool('tsc'), [], { quiet: true }));
  // The page has a project of its own, since it sees the DOM and not Node.
  const page = { product: 'dist/web/main.js', files: filesUnder('web', 'tsconfig.json') };
  unlessFresh(page, () => run(localTool('tsc'), ['-p', 'web'], { quiet: true }));
}

/** In `folder`, with the headers of the running Node, which node-gyp would otherwise download. */
export function buildWithGyp(folder) {
  run(process.execPath, [nodeGyp, 'configure', 'build', `--nodedir=${nodePrefix}`, `--jobs=${jobs}`], {
    cwd: folder,
    quiet: true,
  });
}

/** Through cmake-js, which adds the addon's target. In an installed package it may lie in any `node_modules` above. */
export function configureCMake(folder, options) {
  const cmakeJs = createRequire(import.meta.url).resolve('cmake-js/bin/cmake-js');
  const args = ['configure', '--out', folder, ...options.map((option) => option.replace(/^-D/, '--CD'))];
  run(process.execPath, [cmakeJs, ...args], { quiet: true });
}

export function buildTargets(folder, ...targets) {
  run('cmake', ['--build', folder, '--parallel', jobs, '--target', ...targets], { quiet: true });
}

/** CMake keeps the compiler that it first found for nvcc, whatever it is told later. */
function forgetOtherHostCompiler(cmakeArgs) {
  const cache = join(root, 'build/CMakeCache.txt');
  if (!existsSync(cache)) return;
  const hostIn = (text) => text.match(/CMAKE_CUDA_HOST_COMPILER(?::\w+)?=(.*)/)?.[1];
  const wanted = hostIn(cmakeArgs.join('\n'));
  if (wanted && wanted !== hostIn(readFileSync(cache, 'utf8'))) rmSync(join(root, 'build'), { recursive: true });
}

export function buildAddon(device = 'auto') {
  const files = filesUnder('native', 'CMakeLists.txt', 'binding.gyp').filter(
    (file) => !file.startsWith('native/test/'),
  );
  const recipe = ({ cmakeArgs }) => ({ product: 'build/Release/rekindle.node', files, settings: cmakeArgs });
  // Every start comes this way, and should not wait for nvcc.
  if (isFresh(recipe(planCuda({ device, tryCompiler: false })))) return;
  const cuda = planCuda({ device });
  unlessFresh(recipe(cuda), () => {
    const builder = chooseBuilder({ withCuda: cuda.enabled });
    say(`building the engine ${cuda.note}; the first time takes a few minutes`);
    if (builder === 'gyp') return buildWithGyp(root);
    forgetOtherHostCompiler(cuda.cmakeArgs);
    configureCMake('build', cuda.cmakeArgs);
    buildTargets('build', 'rekindle');
  });
}

export function setUp(device) {
  if (isCheckout) {
    installPackages();
    compileTypeScript();
  }
  buildAddon(device);
}
