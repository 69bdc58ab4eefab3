/** `npm test`, and with `--full`, `npm run test:full`. Other arguments go to vitest, and then nothing else runs. */
import { cpSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { buildTargets, buildWithGyp, setUp, UNITY } from './build.mjs';
import { installed, localTool, main, root, run, say } from './steps.mjs';

const full = process.argv.includes('--full');
const filters = process.argv.slice(2).filter((argument) => argument !== '--full');

function vitest(args, env = {}) {
  run(localTool('vitest'), ['run', ...args], { env: { ...process.env, ...(full && { REKINDLE_FULL: '1' }), ...env } });
}

function nativeTests() {
  if (!installed('cmake')) return say('SKIPPING the native tests, which need CMake');
  buildTargets('build', 'rekindle_test');
  run(join(root, 'build', 'rekindle_test'), []);
}

/** AddressSanitizer and UndefinedBehaviorSanitizer are a stage of test-cuda.mjs, whose build has the CPU's tests too. */
function underThreadSanitizer(words) {
  say('the native tests under ThreadSanitizer');
  const folder = '.cache/thread';
  const flags = ['-DREKINDLE_SANITIZE=thread', '-DCMAKE_CXX_FLAGS_RELEASE=-O1', '-DREKINDLE_PORTABLE=OFF'];
  run('cmake', ['-S', '.', '-B', folder, UNITY, ...flags], { quiet: true });
  buildTargets(folder, 'rekindle_test');
  run(join(root, folder, 'rekindle_test'), words);
}

/** In a copy, because node-gyp always writes to build/. */
function builtWithoutCMake() {
  say('the addon from binding.gyp');
  const folder = join(root, '.cache', 'gyp');
  rmSync(folder, { recursive: true, force: true });
  for (const path of ['native', 'binding.gyp']) cpSync(join(root, path), join(folder, path), { recursive: true });
  symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'));
  buildWithGyp(folder);
  const addon = join(folder, 'build', 'Release', 'rekindle.node');
  vitest(['test/numerics/logits.test.ts', 'test/e2e/real-model.test.ts'], { REKINDLE_ADDON: addon });
}

await main(async () => {
  await setUp({ everything: true });
  if (filters.length > 0) return vitest(filters);
  nativeTests();
  if (!full) return vitest([]);
  // The other tests have one thread, and would take many minutes.
  underThreadSanitizer(['thread', 'engine_', 'with_dflash', 'cpu_']);
  builtWithoutCMake();
  run(process.execPath, ['scripts/test-arm.mjs']);
  run(process.execPath, ['scripts/test-cuda.mjs', '--full']);
  // That has run test/cuda, and left the emulator's addons for the other tests that can use them.
  vitest(['--project=!cuda'], {
    REKINDLE_CUDA_ADDON: join(root, '.cache/cuda/emulated/Release/rekindle.node'),
    REKINDLE_SANITIZED_ADDON: join(root, '.cache/cuda/sanitized/build/Release/rekindle.node'),
  });
});
