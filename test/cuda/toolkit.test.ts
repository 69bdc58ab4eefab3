/** The build's choice, with stand-ins for nvidia-smi and nvcc. */
import { afterEach, beforeEach, expect, test } from 'vitest';
import { planCuda } from '../../scripts/cuda-toolkit.mjs';
import { scratchFolder } from '../support/server/serve.js';

const rtx4090 = '8.9, 580.65.06, NVIDIA GeForce RTX 4090';
const rtx5090 = '12.0, 580.65.06, NVIDIA GeForce RTX 5090';
const cuda124 = { version: '12.4', architectures: [75, 80, 86, 89, 90] };
const cuda130 = { version: '13.0', architectures: [75, 80, 86, 89, 90, 100, 120] };

let folder: ReturnType<typeof scratchFolder>;
beforeEach(() => {
  folder = scratchFolder();
});
afterEach(() => folder.remove());

function plan(
  cards: string[],
  toolkit?: typeof cuda130 & { refusal?: string },
  { device = 'auto', ...variables } = {},
) {
  const echo = (lines: string[]) => lines.map((line) => `echo '${line}'`).join('; ');
  const program = (name: string, body: string) => folder.file(name, `#!/bin/sh\n${body}\n`, 0o755);
  if (cards.length > 0) program('nvidia-smi', echo(cards.map((card, index) => `${index}, GPU-a${index}f, ${card}`)));
  if (toolkit) {
    const version = echo([`Cuda compilation tools, release ${toolkit.version}, V${toolkit.version}.88`]);
    const list = echo(toolkit.architectures.map((architecture) => `compute_${architecture}`));
    const compile = toolkit.refusal ? `${echo([toolkit.refusal])} >&2; exit 1` : 'exit 0';
    const cases = `--version) ${version};; --list-gpu-arch) ${list};; "-ccbin g++-12 "*) exit 0;; *) ${compile};;`;
    program('nvcc', `case "$*" in ${cases} esac`);
  }
  // CUDA_HOME keeps the search away from a toolkit that this machine may have.
  return planCuda({ device, env: { PATH: folder.path, CUDA_HOME: folder.path, ...variables } });
}

const architecturesOf = ({ cmakeArgs }) => cmakeArgs.find((arg) => arg.includes('ARCHITECTURES'))?.split('=')[1];

test('builds for the installed card alone', () => {
  expect(plan([rtx4090], cuda130)).toEqual({
    enabled: true,
    cmakeArgs: ['-DREKINDLE_CUDA=ON', `-DCMAKE_CUDA_COMPILER=${folder.path}/nvcc`, '-DCMAKE_CUDA_ARCHITECTURES=89'],
    note: 'with CUDA 13.0 for sm_89',
  });
});

test.each([
  [{}, '89;120'],
  [{ CUDA_VISIBLE_DEVICES: 'GPU-a1' }, '120'],
  [{ CUDA_VISIBLE_DEVICES: '1,0', CUDA_DEVICE_ORDER: 'PCI_BUS_ID' }, '120'],
  [{ CUDA_VISIBLE_DEVICES: '1' }, '89;120'],
  [{ CUDA_VISIBLE_DEVICES: '' }, undefined],
  [{ CUDA_VISIBLE_DEVICES: '-1' }, undefined],
])('with two cards and %o, builds for whichever CUDA may put first', (variables, expected) => {
  expect(architecturesOf(plan([rtx4090, rtx5090], cuda130, variables))).toBe(expected);
});

test.each([
  [[], 'no NVIDIA GPU was found'],
  [['7.5, 580.65.06, Tesla T4'], 'Tesla T4 has compute capability 7.5, and 8.0 is needed'],
  [['8.6, 515.43, NVIDIA A10'], 'the NVIDIA driver 515.43 is too old: 525 is needed'],
])('leaves CUDA out for the cards %j, and says why', (cards, reason) => {
  expect(plan(cards, cuda130)).toEqual({
    enabled: false,
    cmakeArgs: ['-DREKINDLE_CUDA=OFF'],
    note: `without CUDA: ${reason}`,
  });
});

test.each([
  [rtx4090, undefined, /RTX 4090, but nvcc was not found: install the CUDA toolkit 12.0 or later.*--device cpu/],
  [rtx4090, { ...cuda124, version: '11.8' }, /toolkit 11.8 .* is too old: install the CUDA toolkit 12.0 or later/],
  [rtx5090, cuda124, /toolkit 12.4 .* is too old: install the CUDA toolkit 12.8 or later.*--device cpu/],
  ['8.9, 550.54, NVIDIA L4', cuda130, /driver 550.54 is too old for the CUDA toolkit 13.0: install the driver 580/],
])('stops for %s with the toolkit %j, unless the CPU is asked for', (card, toolkit, message) => {
  expect(() => plan([card], toolkit)).toThrow(message);
  expect(plan([card], toolkit, { device: 'cpu' }).enabled).toBe(false);
});

const tooNewGcc = 'error: #error -- unsupported GNU version! gcc versions later than 12 are not supported!';
const clash = (name: string) =>
  `mathcalls.h(79): error: exception specification is incompatible with that of previous function "${name}"`;

test.each([
  [tooNewGcc, 'the CUDA toolkit 12.4 refuses a GCC above 12: install g++-12, and set CXX=g++-12'],
  [clash('cospi'), 'refuses glibc 2.41 and later: install the CUDA toolkit 13.0 or later'],
  [`${clash('cospi')} ${clash('rsqrt')}`, 'refuses glibc 2.42 and later: install the CUDA toolkit 13.2 or later'],
  ['nvcc fatal : odd', 'nvcc cannot compile an empty file (nvcc fatal : odd): install a newer CUDA toolkit'],
])('answers "%s" with one line', (refusal, line) => {
  expect(() => plan([rtx4090], { ...cuda124, refusal })).toThrow(line);
  expect(plan([rtx4090], { ...cuda124, refusal }, { device: 'cpu' }).note).toContain(line);
});

test.each([{ CXX: 'g++-12' }, { CXX: 'ccache g++-12 -I /opt' }, { CXX: 'g++-14', CUDAHOSTCXX: 'g++-12' }])(
  'gives nvcc the compiler of %o',
  (variables) => {
    const { cmakeArgs } = plan([rtx4090], { ...cuda124, refusal: tooNewGcc }, variables);
    expect(cmakeArgs).toContain('-DCMAKE_CUDA_HOST_COMPILER=g++-12');
  },
);

test('REKINDLE_CUDA overrides the machine', () => {
  expect(() => plan([], undefined, { REKINDLE_CUDA: '1' })).toThrow(/asks for CUDA, but nvcc was not found/);
  expect(architecturesOf(plan([], cuda130, { REKINDLE_CUDA: '1' }))).toBe('80');
  expect(architecturesOf(plan([rtx4090], cuda130, { REKINDLE_CUDA: '80, sm_90' }))).toBe('80;90');
  expect(plan([rtx4090], cuda130, { REKINDLE_CUDA: '0' }).enabled).toBe(false);
  expect(() => plan([], cuda130, { REKINDLE_CUDA: '75' })).toThrow(/must be 0, 1 or architectures from 80 up/);
});
