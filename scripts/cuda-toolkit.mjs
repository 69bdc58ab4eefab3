/** Decides whether the engine is built with CUDA, and for which card. */
import { spawnSync } from 'node:child_process';
import { accessSync, constants, mkdtempSync, rmSync } from 'node:fs';
import { devNull, tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';

const MIN_ARCHITECTURE = 80;
/** The first toolkit that compiles C++20, and the first driver that runs what it builds. */
const MIN_TOOLKIT = 12;
const MIN_DRIVER = 525;
/** The first driver that runs what the toolkits of each later major version build. */
const FIRST_DRIVER = { 13: 580 };
/** The first toolkit that knows each of the newer architectures. */
const FIRST_TOOLKIT = { 100: '12.8', 103: '12.9', 110: '13.0', 120: '12.8', 121: '12.9' };
/** A function that a newer glibc declares, and the first toolkit whose own declaration agrees with it. */
const GLIBC_CLASHES = [
  { name: 'rsqrt', glibc: '2.42', toolkit: '13.2' },
  { name: 'cospi', glibc: '2.41', toolkit: '13.0' },
];

function output(program, args, env) {
  const result = spawnSync(program, args, { env, encoding: 'utf8', timeout: 30_000 });
  return result.status === 0 ? result.stdout : undefined;
}

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** The cards that CUDA_VISIBLE_DEVICES leaves. The engine opens whichever of them CUDA puts first. */
function visibleCards(env) {
  const query = ['--query-gpu=index,uuid,compute_cap,driver_version,name', '--format=csv,noheader'];
  const cards = (output('nvidia-smi', query, env) ?? '')
    .split('\n')
    .map((line) => line.split(',').map((field) => field.trim()))
    .filter((fields) => fields.length >= 5)
    .map(([index, uuid, capability, driver, name]) => ({
      index,
      uuid,
      capability,
      architecture: Math.round(Number(capability) * 10),
      driver,
      name,
    }));
  const [first] = env.CUDA_VISIBLE_DEVICES?.split(',') ?? [];
  if (first === undefined || first.startsWith('MIG-')) return cards;
  if (first.startsWith('GPU-')) return cards.filter((card) => card.uuid.startsWith(first));
  // CUDA counts from the fastest card unless told otherwise, and nvidia-smi along the bus.
  const named = cards.filter((card) => card.index === first.trim());
  return named.length === 0 || env.CUDA_DEVICE_ORDER === 'PCI_BUS_ID' ? named : cards;
}

/** @returns {{ cards: Array<{ name: string, architecture: number, driver: string }>, reason?: string }} the reason if there is none */
export function findUsableCards(env = process.env) {
  const all = visibleCards(env);
  if (all.length === 0) return { cards: [], reason: 'no NVIDIA GPU was found' };
  const cards = all.filter((card) => card.architecture >= MIN_ARCHITECTURE);
  const [{ name, capability, driver }] = all;
  if (cards.length === 0) return { cards, reason: `${name} has compute capability ${capability}, and 8.0 is needed` };
  if (Number.parseInt(driver, 10) < MIN_DRIVER) {
    return { cards: [], reason: `the NVIDIA driver ${driver} is too old: ${MIN_DRIVER} is needed` };
  }
  return { cards };
}

/** @returns {{ nvcc: string, version: string, architectures: number[] } | undefined} */
export function findToolkit(env = process.env) {
  const home = env.CUDA_HOME ?? env.CUDA_PATH;
  const path = (env.PATH ?? '').split(delimiter).filter(Boolean);
  const folders = home ? [join(home, 'bin'), ...path] : [...path, '/usr/local/cuda/bin'];
  const nvcc = (env.CUDACXX ? [env.CUDACXX] : folders.map((folder) => join(folder, 'nvcc'))).find(isExecutable);
  const version = nvcc && output(nvcc, ['--version'], env)?.match(/release (\d+\.\d+)/)?.[1];
  if (!version) return undefined;
  const listed = output(nvcc, ['--list-gpu-arch'], env) ?? '';
  return { nvcc, version, architectures: [...listed.matchAll(/compute_(\d+)/g)].map((match) => Number(match[1])) };
}

/** What keeps this toolkit from building for these architectures, or undefined. */
function shortfall(toolkit, architectures) {
  const newest = Math.max(...architectures);
  const first = FIRST_TOOLKIT[newest] ?? (newest <= 90 ? `${MIN_TOOLKIT}.0` : undefined);
  const install = first
    ? `install the CUDA toolkit ${first} or later`
    : `install a CUDA toolkit that knows sm_${newest}`;
  if (!toolkit) return `nvcc was not found: ${install}, and put its nvcc on the PATH`;
  const fits = Number(toolkit.version) >= MIN_TOOLKIT && architectures.every((a) => toolkit.architectures.includes(a));
  return fits ? undefined : `the CUDA toolkit ${toolkit.version} (${toolkit.nvcc}) is too old: ${install}`;
}

/** Such a build would start, find the driver too old, and leave a usable GPU idle. */
function driverShortfall(toolkit, { driver }) {
  const needed = FIRST_DRIVER[Number.parseInt(toolkit.version, 10)] ?? MIN_DRIVER;
  if (Number.parseInt(driver, 10) >= needed) return undefined;
  const remedy = `install the driver ${needed} or later, or a CUDA toolkit ${MIN_TOOLKIT}.x`;
  return `the NVIDIA driver ${driver} is too old for the CUDA toolkit ${toolkit.version}: ${remedy}`;
}

/** The compiler that nvcc is to use, without a launcher such as ccache or any flags. Undefined for nvcc's own choice. */
function hostCompiler(env) {
  const words = (env.CUDAHOSTCXX || env.CXX || '').split(/\s+/).filter(Boolean);
  const firstFlag = words.findIndex((word) => word.startsWith('-'));
  return words.slice(0, firstFlag < 0 ? undefined : firstFlag).at(-1);
}

/** Compiles an empty file, which takes about a second. CMake would answer a failure with pages of text. */
function compilerShortfall(toolkit, architecture, env) {
  const host = hostCompiler(env);
  const args = [...(host ? ['-ccbin', host] : []), '-std=c++20', `-arch=sm_${architecture}`, '-x', 'cu', '-c', devNull];
  const folder = mkdtempSync(join(tmpdir(), 'rekindle-nvcc-'));
  const { status, stderr } = spawnSync(toolkit.nvcc, [...args, '-o', join(folder, 'empty.o')], {
    env,
    encoding: 'utf8',
  });
  rmSync(folder, { recursive: true });
  if (status === 0) return undefined;
  const refuses = `the CUDA toolkit ${toolkit.version} refuses`;
  const newestGcc = stderr.match(/gcc versions later than (\d+)/)?.[1];
  if (newestGcc) return `${refuses} a GCC above ${newestGcc}: install g++-${newestGcc}, and set CXX=g++-${newestGcc}`;
  if (stderr.includes('unsupported clang version')) return `${refuses} this Clang: install g++, and set CXX=g++`;
  const clash = GLIBC_CLASHES.find(({ name }) => stderr.includes(`that of previous function "${name}`));
  if (clash) return `${refuses} glibc ${clash.glibc} and later: install the CUDA toolkit ${clash.toolkit} or later`;
  const lines = stderr.trim().split('\n');
  const cause = lines.find((line) => /error|fatal/.test(line)) ?? lines[0];
  return `nvcc cannot compile an empty file (${cause}): install a newer CUDA toolkit, or name a GCC that it supports in CXX`;
}

/** REKINDLE_CUDA: unset to follow the machine, 0 for never, 1 for always, or architectures such as "80,90". */
function parseWish(text = '') {
  if (text === '') return { mode: 'auto' };
  if (/^(0|off)$/i.test(text)) return { mode: 'off' };
  if (/^(1|on)$/i.test(text)) return { mode: 'on' };
  const architectures = text.split(/[,;]/).map((item) => Number(item.trim().replace(/^sm_/, '')));
  if (architectures.every((a) => Number.isInteger(a) && a >= MIN_ARCHITECTURE)) return { mode: 'on', architectures };
  throw new Error(`REKINDLE_CUDA must be 0, 1 or architectures from 80 up, such as "80,90", not "${text}"`);
}

export function cudaArguments(toolkit, architectures, env = process.env) {
  const host = hostCompiler(env);
  return [
    '-DREKINDLE_CUDA=ON',
    `-DCMAKE_CUDA_COMPILER=${toolkit.nvcc}`,
    `-DCMAKE_CUDA_ARCHITECTURES=${architectures.join(';')}`,
    ...(host ? [`-DCMAKE_CUDA_HOST_COMPILER=${host}`] : []),
  ];
}

const without = (reason) => ({ enabled: false, cmakeArgs: ['-DREKINDLE_CUDA=OFF'], note: `without CUDA: ${reason}` });

/**
 * Throws with what to install when CUDA is asked for, or a usable GPU would sit idle, and it cannot be built.
 * Without `tryCompiler` it is quick, and does not find out whether nvcc accepts the compiler and the C library.
 * @returns {{ enabled: boolean, cmakeArgs: string[], note: string }}
 */
export function planCuda({ device = 'auto', env = process.env, tryCompiler = true } = {}) {
  const wish = parseWish(env.REKINDLE_CUDA);
  if (wish.mode === 'off') return without('REKINDLE_CUDA turns it off');
  const { cards, reason } = findUsableCards(env);
  if (cards.length === 0 && wish.mode === 'auto') return without(reason);

  // The driver compiles the lowest architecture's PTX for any newer card.
  const installed = cards.length > 0 ? [...new Set(cards.map((card) => card.architecture))] : [MIN_ARCHITECTURE];
  const architectures = wish.architectures ?? installed;
  const toolkit = findToolkit(env);
  const problem =
    shortfall(toolkit, architectures) ??
    (cards[0] && driverShortfall(toolkit, cards[0])) ??
    (tryCompiler ? compilerShortfall(toolkit, architectures[0], env) : undefined);
  if (problem && wish.mode === 'on') throw new Error(`REKINDLE_CUDA asks for CUDA, but ${problem}`);
  if (problem && device === 'cpu') return without(problem);
  if (problem)
    throw new Error(
      `this machine has a usable GPU, ${cards[0].name}, but ${problem}; or set REKINDLE_CUDA=0, or pass --device cpu`,
    );
  return {
    enabled: true,
    cmakeArgs: cudaArguments(toolkit, architectures, env),
    note: `with CUDA ${toolkit.version} for ${architectures.map((a) => `sm_${a}`).join(', ')}`,
  };
}
