/** Installs and builds whatever is missing or out of date. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { planCuda } from './cuda-toolkit.mjs';
import { allKernels, kernelMacros, neededKernels } from './kernel-sets.mjs';
import {
  ADDON,
  COMMAND,
  filesUnder,
  installed,
  isCheckout,
  isFresh,
  keepPlan,
  lastPlan,
  localTool,
  root,
  run,
  say,
  unlessFresh,
} from './steps.mjs';
import { chooseBuilder, nodeGyp, nodePrefix } from './toolchain.mjs';

export const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());

export const UNITY = '-DREKINDLE_UNITY=ON';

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

/** What the `rekindle` command runs and serves. */
function compileCommand() {
  bundle();
  // The page has a project of its own, since it sees the DOM and not Node.
  const page = { product: 'dist/web/main.js', files: filesUnder('web', 'tsconfig.json') };
  unlessFresh(page, () => run(localTool('tsc'), ['-p', 'web'], { quiet: true }));
}

export function compileTypeScript() {
  compileCommand();
  const files = filesUnder('src', 'models', 'bench', 'proto/generated', 'tsconfig.json');
  unlessFresh({ product: 'dist/src/cli/main.js', files }, () => run(localTool('tsc'), [], { quiet: true }));
}

/** In `folder`, with the headers of the running Node, which node-gyp would otherwise download. */
export function buildWithGyp(folder, macros = []) {
  const options = [`--nodedir=${nodePrefix}`, `--jobs=${jobs}`];
  if (macros.length > 0) options.push(`--kernel_macros=${macros.join(' ')}`);
  run(process.execPath, [nodeGyp, 'configure', 'build', ...options], { cwd: folder, quiet: true });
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

function recipeOf({ cuda, kernels }) {
  const files = filesUnder('native', 'CMakeLists.txt', 'binding.gyp');
  const settings = [...cuda.cmakeArgs, ...kernels];
  return { product: ADDON, files: files.filter((file) => !file.startsWith('native/test/')), settings };
}

/** Sets are only ever added, so that two machines which share the folder do not undo each other's build. */
function withBuiltKernels(needed) {
  const wanted = [...needed, ...(lastPlan()?.kernels ?? [])];
  return allKernels().filter((set) => wanted.includes(set));
}

function cmakeOptions({ cuda, kernels }) {
  // The last semicolon keeps the value from being empty, which cmake-js would not pass on.
  return [...cuda.cmakeArgs, UNITY, `-DREKINDLE_KERNEL_MACROS=${kernelMacros(kernels).join(';')};`];
}

function buildPlan(plan) {
  const { cuda, kernels } = plan;
  if (isFresh(recipeOf(plan))) return;
  // This comes first, so that a build which cannot start leaves the last one as it is.
  const builder = chooseBuilder({ withCuda: cuda.enabled });
  unlessFresh(recipeOf(plan), () => {
    say(
      `building the engine for ${kernels.join(', ') || process.arch}, ${cuda.note}; from scratch this takes a few minutes`,
    );
    if (builder === 'gyp') {
      buildWithGyp(root, kernelMacros(kernels));
    } else {
      forgetOtherHostCompiler(cuda.cmakeArgs);
      configureCMake('build', cmakeOptions(plan));
      buildTargets('build', 'rekindle');
    }
    keepPlan(plan);
  });
}

export function buildAddon(device = 'auto', needed = neededKernels()) {
  const kernels = withBuiltKernels(needed);
  // Every start comes this way, and should not wait for nvcc.
  if (isFresh(recipeOf({ cuda: planCuda({ device, tryCompiler: false }), kernels }))) return;
  buildPlan({ cuda: planCuda({ device }), kernels });
}

/** Keeps the build's choice of CUDA, which may have come from a variable that was set for the install alone. */
export function addKernels(needed) {
  try {
    buildPlan({ cuda: lastPlan().cuda, kernels: withBuiltKernels(needed) });
  } catch (error) {
    say(`going on without the ${needed.join(', ')} kernels, since ${error.message}`);
  }
}

/**
 * In a fresh clone, compiles the part of the engine that needs no package while `install` runs. The generator and the
 * flag are those that cmake-js will give. A failure is left for the whole build to report.
 */
async function compileDuring(install, device, kernels) {
  if (['node_modules', 'build'].some((folder) => existsSync(join(root, folder)))) return install();
  const cuda = planCuda({ device });
  if (chooseBuilder({ withCuda: cuda.enabled }) !== 'cmake') return install();
  const [program, generator] = installed('ninja') ? ['ninja', 'Ninja'] : ['make', 'Unix Makefiles'];
  const options = [...cmakeOptions({ cuda, kernels }), '-DCMAKE_CXX_FLAGS=-DBUILDING_NODE_EXTENSION'];
  run('cmake', ['-S', '.', '-B', 'build', '-G', generator, ...options], { quiet: true });
  const compiler = spawn(program, ['-C', 'build', `-j${jobs}`, 'rekindle_devices'], { cwd: root, stdio: 'ignore' });
  const ended = once(compiler, 'exit');
  try {
    install();
    say('compiling the engine');
  } catch (error) {
    compiler.kill();
    throw error;
  } finally {
    await ended;
  }
}

/** With `everything`, also what tests and benchmarks need: all kernels, and each module apart from the bundle. */
export async function setUp({ device = 'auto', everything = false } = {}) {
  const kernels = everything ? allKernels() : neededKernels();
  const install = () => {
    installPackages();
    if (everything) compileTypeScript();
    else compileCommand();
  };
  if (isCheckout) await compileDuring(install, device, kernels);
  buildAddon(device, kernels);
}
