/** Installs and builds whatever is missing or out of date. */
import { existsSync, realpathSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { planCuda } from './cuda-toolkit.mjs';
import { filesUnder, installed, localTool, root, run, say, unlessFresh } from './steps.mjs';

export const jobs = String(availableParallelism());

export function installPackages() {
  unlessFresh({ product: 'node_modules/.package-lock.json', files: ['package-lock.json'] }, () => {
    say('installing packages');
    const verb = existsSync(join(root, 'node_modules')) ? 'install' : 'ci';
    run('npm', [verb, '--include=dev', '--ignore-scripts'], { quiet: true });
  });
}

export function compileTypeScript() {
  const files = filesUnder('src', 'models', 'bench', 'proto/generated', 'tsconfig.json');
  unlessFresh({ product: 'dist/src/cli/main.js', files }, () => run(localTool('tsc'), [], { quiet: true }));
}

/** In `folder`, with the headers of the running Node, which node-gyp would otherwise download. */
export function buildWithGyp(folder) {
  const prefix = dirname(dirname(realpathSync(process.execPath)));
  const gyp =
    process.env.npm_config_node_gyp ?? join(prefix, 'lib/node_modules/npm/node_modules/node-gyp/bin/node-gyp.js');
  run(process.execPath, [gyp, 'configure', 'build', `--nodedir=${prefix}`, `--jobs=${jobs}`], {
    cwd: folder,
    quiet: true,
  });
}

/** Through cmake-js, which adds the addon's target. */
export function configureCMake(folder, options) {
  const args = ['configure', '--out', folder, ...options.map((option) => option.replace(/^-D/, '--CD'))];
  run(localTool('cmake-js'), args, { quiet: true });
}

export function buildTargets(folder, ...targets) {
  run('cmake', ['--build', folder, '--parallel', jobs, '--target', ...targets], { quiet: true });
}

export function buildAddon(device = 'auto') {
  const cuda = planCuda({ device });
  const files = filesUnder('native', 'CMakeLists.txt', 'binding.gyp').filter(
    (file) => !file.startsWith('native/test/'),
  );
  unlessFresh({ product: 'build/Release/rekindle.node', files, settings: cuda.cmakeArgs }, () => {
    if (!installed(process.env.CXX ?? 'c++')) {
      throw new Error(
        'no C++ compiler was found: install GCC 11 or later (on Debian or Ubuntu, "apt install g++ cmake")',
      );
    }
    const hasCMake = installed('cmake');
    if (cuda.enabled && !hasCMake) throw new Error('the CUDA back end needs CMake: install it, or set REKINDLE_CUDA=0');
    say(`building the engine ${cuda.note}; the first time takes a minute or two`);
    if (!hasCMake) return buildWithGyp(root);
    configureCMake('build', cuda.cmakeArgs);
    buildTargets('build', 'rekindle');
  });
}

export function setUp(device) {
  installPackages();
  compileTypeScript();
  buildAddon(device);
}
