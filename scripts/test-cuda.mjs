/**
 * `npm run test:cuda [-- --full] [STAGE...]`. Compiles the CUDA back end with nvcc, and runs its tests on the GPU, or
 * with none on the emulator. `--full` adds every architecture, the sanitizers and the planted faults.
 */
import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseArgs, promisify } from 'node:util';
import { lostPrefetches, ptxFaults, spills } from '../test/cuda/compiled-code.mjs';
import { plantedFaults } from '../test/cuda/planted-faults.mjs';
import { configureCMake, jobs, setUp, UNITY } from './build.mjs';
import { cudaArguments, findToolkit, findUsableCards } from './cuda-toolkit.mjs';
import { filesUnder, installed, localTool, main, root, run, say } from './steps.mjs';

const FOLDER = '.cache/cuda';
const ALL_ARCHITECTURES = [80, 86, 89, 90, 100, 120, 121];
/** With no card to go by: the lowest architecture that has every instruction that the kernels use. */
const DEFAULT_ARCHITECTURE = 90;
/** The CPU is only the oracle here, and its fast kernels would double the build time. */
const QUICK_BUILD = [UNITY, '-DREKINDLE_PORTABLE=ON', '-DCMAKE_CXX_FLAGS_RELEASE=-O1'];
/** With the CPU's tuned kernels, since those are what users run. */
const SANITIZED_BUILD = ['-DREKINDLE_SANITIZE=address,undefined', '-DCMAKE_CXX_FLAGS_RELEASE=-O1'];
/** The tests whose names have these words use the device. */
const DEVICE_TESTS = ['device_', 'model_', 'cuda_', 'emulator_'];
const CUDA_ONLY = /^(cuda|emulator)_/;
const TINY_BENCH = '--device cuda --shape tiny --depths 32 --widths 1,8,16 --prefill 70 --steps 2';
const TINY_GOALS = '--device cuda --goals tiny --steps 2';
/** They have 48 and 132 multiprocessors. */
const DESCRIBED_CARDS = ['dgx-spark', 'h100'];
const REVERSED = { REKINDLE_EMULATOR_ORDER: 'reverse' };

function build(folder, ...targets) {
  const args = ['--build', folder, '--parallel', jobs, '--target', ...targets];
  const result = spawnSync('cmake', args, { cwd: root, encoding: 'utf8', maxBuffer: 2 ** 28 });
  const output = `${result.stdout}${result.stderr}`;
  if (result.status === 0) return output;
  process.stderr.write(output);
  throw new Error(`building ${targets.join(' and ')} in ${folder} failed`);
}

function nativeTests(folder, device, words = [], env = {}) {
  const program = join(root, folder, 'rekindle_test');
  const names = execFileSync(program, ['--list', ...words], { encoding: 'utf8' }).match(/\S+/g);
  if (!names) throw new Error(`no native test has any of ${words.join(', ')} in its name`);
  return names.map((name) => ({ program, device, name, env }));
}

/** The emulator has one thread, so each test gets a process, and `atOnce` of them run side by side. */
async function runNative(tests, atOnce = Number(jobs)) {
  const queue = [...tests];
  const failed = [];
  const work = async () => {
    for (let test = queue.shift(); test; test = queue.shift()) {
      const { program, device, name, env } = test;
      const label = [device, ...Object.values(env)].join(', ');
      try {
        const options = { env: { ...process.env, ...env }, maxBuffer: 2 ** 28 };
        const { stdout } = await promisify(execFile)(program, ['--device', device, name], options);
        console.log(`${label}: ${stdout.split('\n')[0]}`);
      } catch (error) {
        console.log(`${label}: ${error.stdout}${error.stderr}`);
        failed.push(`${name} (${label})`);
      }
    }
  };
  await Promise.all(Array.from({ length: atOnce }, work));
  if (failed.length > 0) throw new Error(`failed: ${failed.join(', ')}`);
}

function runServed(folder, full) {
  const env = {
    ...process.env,
    ...(full && { REKINDLE_FULL: '1' }),
    REKINDLE_CUDA_ADDON: join(root, folder, 'Release', 'rekindle.node'),
  };
  run(localTool('vitest'), ['run', 'test/cuda'], { env });
}

/** `kept` is the folder of nvcc's intermediate files. Returns a line for each fault. */
function checkCompiledCode(toolkit, report, kept) {
  const files = filesUnder(kept).map((file) => join(root, file));
  const ptx = files.filter((file) => file.endsWith('.ptx'));
  // The kernels are tuned with toolkit 13, and 12.0 spills two registers in one of them.
  const faults = [
    ...spills(report, Number(toolkit.version) >= 13 ? 0 : 16),
    ...(ptx.length === 0 ? ['nvcc kept no PTX'] : []),
    ...ptx.flatMap((file) => ptxFaults(readFileSync(file, 'utf8')).map((fault) => `${file}: ${fault}`)),
  ];
  const nvdisasm = [join(dirname(toolkit.nvcc), 'nvdisasm'), 'nvdisasm'].find(installed);
  if (!nvdisasm) say("SKIPPING the check of the weight prefetch, which needs the toolkit's nvdisasm");
  for (const file of nvdisasm ? files.filter((name) => /\/matmul\..*cubin$/.test(name)) : []) {
    const listing = execFileSync(nvdisasm, ['-c', file], { encoding: 'utf8', maxBuffer: 2 ** 28 });
    const architecture = Number(listing.match(/\.target\s+sm_(\d+)/)[1]);
    if (architecture < 90) continue;
    const lost = lostPrefetches(listing);
    if (lost.length === 0) say(`on sm_${architecture}, every matmul loads weights before its wait`);
    faults.push(...lost.map((fault) => `sm_${architecture}: ${fault}`));
  }
  return faults;
}

/** Returns the folder of the build, and what is wrong with its code. */
function compile(toolkit, architectures) {
  say(`compiling with CUDA ${toolkit.version} for ${architectures.map((a) => `sm_${a}`).join(', ')}`);
  const folder = `${FOLDER}/real`;
  const kept = `${folder}/kept`;
  mkdirSync(join(root, kept), { recursive: true });
  configureCMake(folder, [
    ...QUICK_BUILD,
    ...cudaArguments(toolkit, architectures),
    `-DCMAKE_CUDA_FLAGS=-Xptxas=-v --keep --keep-dir=${join(root, kept)}`,
  ]);
  // ptxas reports only on what it compiles.
  const stale = [...filesUnder(folder).filter((file) => file.endsWith('.cu.o')), ...filesUnder(kept)];
  for (const file of stale) rmSync(join(root, file));
  return { folder, faults: checkCompiledCode(toolkit, build(folder, 'rekindle'), kept) };
}

async function testOnCard(folder, full) {
  build(folder, 'rekindle_test');
  await runNative(nativeTests(folder, 'cuda', DEVICE_TESTS), 1);
  runServed(folder, full);
  if (full) run('cmake', ['-P', 'native/test/cuda/check.cmake']);
}

/** A real build must still load, refuse `--device cuda`, and say why it takes the CPU. */
function testWithoutCard(folder) {
  const env = { ...process.env, REKINDLE_ADDON: join(root, folder, 'Release', 'rekindle.node') };
  const doctor = (device) =>
    spawnSync(process.execPath, ['dist/src/cli/main.js', 'doctor', '--device', device], {
      cwd: root,
      env,
      encoding: 'utf8',
    });
  const [forced, auto] = [doctor('cuda'), doctor('auto')];
  const reason = forced.stderr.replace(/^rekindle: /, '');
  if (forced.status !== 1 || !auto.stdout.includes(`running on the CPU: ${reason}`)) {
    throw new Error(`the build mishandles the lack of a card:\n${forced.stderr}${auto.stdout}${auto.stderr}`);
  }
  say(`the build loads, and takes the CPU: ${reason.trim()}`);
}

async function testRealBuild(cards, full) {
  const toolkit = findToolkit();
  if (!toolkit) throw new Error('nvcc was not found: install the CUDA toolkit 12.0 or later, and put it on the PATH');
  const own = cards.length > 0 ? cards.map((card) => card.architecture) : [DEFAULT_ARCHITECTURE];
  const others = full ? ALL_ARCHITECTURES.filter((architecture) => toolkit.architectures.includes(architecture)) : [];
  const { folder, faults } = compile(toolkit, [...new Set([...others, ...own])]);
  if (cards.length > 0) await testOnCard(folder, full);
  else testWithoutCard(folder);
  // Last, so that a card's own results are not lost to it.
  if (faults.length > 0) throw new Error(`the compiled kernels have faults:\n${faults.join('\n')}`);
}

async function testOnEmulator(full) {
  say('building the emulator');
  const folder = `${FOLDER}/emulated`;
  configureCMake(folder, [...QUICK_BUILD, '-DREKINDLE_CUDA=EMULATED']);
  build(folder, 'rekindle_test', 'rekindle_bench', 'rekindle_twin_bench', 'rekindle_dry_run', 'rekindle');
  await runNative([
    ...nativeTests(
      folder,
      'cuda',
      ['device_', 'cuda_sampler', 'cuda_spilled', 'cuda_split', 'cuda_expert_cache'],
      REVERSED,
    ),
    ...nativeTests(folder, 'cuda', DEVICE_TESTS),
    ...(full ? DESCRIBED_CARDS : []).flatMap((card) =>
      nativeTests(folder, 'cuda', ['device_agrees', 'in_rounds'], { REKINDLE_EMULATOR_CARD: card }),
    ),
  ]);
  run(join(root, folder, 'rekindle_bench'), TINY_BENCH.split(' '), { quiet: true });
  run(join(root, folder, 'rekindle_bench'), TINY_GOALS.split(' '));
  run(join(root, folder, 'rekindle_twin_bench'), '--weights Q4_K --rounds 1 --mib 64'.split(' '), { quiet: true });
  runServed(folder, full);
}

function expectCaught({ source, folder }, { name, file, find, replace, tests }) {
  const path = join(root, source, 'native/device/cuda', file);
  const original = readFileSync(path, 'utf8');
  if (!original.includes(find)) throw new Error(`cannot plant ${name}: ${file} no longer holds "${find}"`);
  try {
    writeFileSync(path, original.replace(find, replace));
    build(folder, 'rekindle_test');
    const catches = (env) => {
      const options = { env: { ...process.env, ...env }, encoding: 'utf8' };
      const result = spawnSync(join(root, folder, 'rekindle_test'), ['--device', 'cuda', tests], options);
      return `${result.stdout}${result.stderr}`.match(/(^FAIL |AddressSanitizer: |CUDA emulator: ).*/m)?.[0];
    };
    const evidence = catches({}) ?? catches(REVERSED);
    if (!evidence) throw new Error(`the tests pass with ${name}`);
    say(`caught ${name}: ${evidence.slice(0, 160)}`);
  } finally {
    writeFileSync(path, original);
  }
}

/** Works on a copy of the sources, so that a planted fault never touches the checkout. */
function buildSanitized() {
  say('building the emulator with AddressSanitizer and UndefinedBehaviorSanitizer');
  const [source, folder] = [`${FOLDER}/sanitized/source`, `${FOLDER}/sanitized/build`];
  rmSync(join(root, FOLDER, 'sanitized'), { recursive: true, force: true });
  for (const path of ['native', 'CMakeLists.txt', 'package.json'])
    cpSync(join(root, path), join(root, source, path), { recursive: true });
  configureCMake(folder, ['--directory', source, ...SANITIZED_BUILD, '-DREKINDLE_CUDA=EMULATED']);
  // The addon is for test/fuzz. It is linked here alone, so it never holds a planted fault.
  build(folder, 'rekindle_test', 'rekindle');
  return { source, folder };
}

let sanitized;

/** The same build serves the tests of the CPU. */
async function testSanitized() {
  sanitized ??= buildSanitized();
  const { folder } = sanitized;
  await runNative([
    ...nativeTests(folder, 'cuda', ['device_'], REVERSED),
    ...nativeTests(folder, 'cuda', DEVICE_TESTS),
    ...nativeTests(folder, 'cpu').filter(({ name }) => !CUDA_ONLY.test(name)),
  ]);
}

function testPlantedFaults() {
  sanitized ??= buildSanitized();
  for (const fault of plantedFaults) expectCaught(sanitized, fault);
}

await main(async () => {
  const { values, positionals } = parseArgs({ options: { full: { type: 'boolean' } }, allowPositionals: true });
  const { full = false } = values;
  const { cards, reason } = findUsableCards();
  const stages = new Map([
    ['nvcc', { wanted: true, test: () => testRealBuild(cards, full) }],
    ['emulator', { wanted: full || cards.length === 0, test: () => testOnEmulator(full) }],
    ['sanitizers', { wanted: full, test: testSanitized }],
    ['faults', { wanted: full, test: testPlantedFaults }],
  ]);
  const unknown = positionals.find((name) => !stages.has(name));
  if (unknown) throw new Error(`"${unknown}" is not a stage: they are ${[...stages.keys()].join(', ')}`);
  const names = positionals.length > 0 ? positionals : [...stages.keys()].filter((name) => stages.get(name).wanted);

  // Some of the served tests use the ordinary addon.
  await setUp({ everything: true });
  for (const name of names) await stages.get(name).test();
  const onCard = cards.length > 0 && names.includes('nvcc');
  say(`passed ${names.join(', ')}, ${onCard ? `on ${cards[0].name}` : `without a GPU${reason ? `: ${reason}` : ''}`}`);
});
