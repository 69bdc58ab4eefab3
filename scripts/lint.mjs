/** `npm run lint [-- --all]`. clang-tidy is slow, so without `--all` it takes only the sources that changed. */
import { execFile, spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { promisify } from 'node:util';
import { configureCMake, installPackages, jobs } from './build.mjs';
import { filesUnder, installed, localTool, main, root, run, say } from './steps.mjs';

/** Other versions format and warn differently. */
const LLVM_VERSION = 19;
/** The emulator's build has the CUDA back end's host code too, and needs no toolkit. */
const DATABASE = '.cache/lint';

function llvmTool(name) {
  const versioned = `${name}-${LLVM_VERSION}`;
  if (installed(versioned)) return versioned;
  throw new Error(`${versioned} was not found: on Debian or Ubuntu, "apt install ${versioned}"`);
}

/** Uncommitted work, and the commits ahead of the upstream branch or else the last one. */
function changedFiles() {
  const git = (...args) => spawnSync('git', args, { cwd: root, encoding: 'utf8' }).stdout.split('\n').filter(Boolean);
  const ahead = git('diff', '--name-only', '@{upstream}...HEAD');
  return [
    ...(ahead.length > 0 ? ahead : git('diff', '--name-only', 'HEAD~1', 'HEAD')),
    ...git('diff', '--name-only', 'HEAD'),
    ...git('ls-files', '--others', '--exclude-standard'),
  ];
}

async function tidy(all) {
  const program = llvmTool('clang-tidy');
  configureCMake(DATABASE, ['-DREKINDLE_CUDA=EMULATED']);
  const commands = JSON.parse(readFileSync(join(root, DATABASE, 'compile_commands.json'), 'utf8'));
  const stem = (file) => file.replace(/\.\w+$/, '');
  const changed = new Set(changedFiles().map(stem));
  const sources = [...new Set(commands.map(({ file }) => relative(root, file)))].filter(
    (file) => file.startsWith('native/') && file.endsWith('.cpp') && (all || changed.has(stem(file))),
  );
  say(`clang-tidy on ${sources.length} files`);
  const failed = [];
  const work = async () => {
    for (let file = sources.pop(); file; file = sources.pop()) {
      await promisify(execFile)(program, ['--quiet', '-p', DATABASE, file], { cwd: root }).catch((error) => {
        process.stderr.write(error.stdout || error.message);
        failed.push(file);
      });
    }
  };
  await Promise.all(Array.from({ length: Number(jobs) }, work));
  if (failed.length > 0) throw new Error(`clang-tidy objects to ${failed.join(', ')}`);
}

await main(async () => {
  installPackages();
  run(localTool('biome'), ['check', '--error-on-warnings']);
  const native = filesUnder('native').filter((file) => /\.(h|cpp|cu)$/.test(file));
  run(llvmTool('clang-format'), ['--dry-run', '--Werror', ...native]);
  await tidy(process.argv.includes('--all'));
});
