/**
 * Draws the speeds that `compare.js --json` found, as multiples of the faster peer's.
 * `node dist/bench/peer/plot.js ROWS.jsonl > docs/performance.svg`
 */
import { readFileSync } from 'node:fs';
import type { Row } from './row.js';

const [WIDTH, LEFT, RIGHT, TOP, LINE] = [760, 340, 60, 64, 26];
const TITLES: Record<string, string> = {
  decode: 'Decoding',
  prefill: 'Prefill',
  clients: 'Eight clients',
  'deep-decode': 'Decoding behind',
  'deep-prefill': 'Prefill behind',
};

const file = process.argv[2];
if (!file) throw new Error('name the file that compare.js wrote');
const order = (row: Row): number => Object.keys(TITLES).indexOf(row.work);
const all = readFileSync(file, 'utf8')
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line) as Row)
  .filter((row) => order(row) >= 0)
  .toSorted((a, b) => order(a) - order(b));

function titleOf({ model, work, depth, kernels }: Row): string {
  const file = model.replace(/^SmolLM2-/, '').replace('-Instruct-', ' ');
  const what = depth ? `${TITLES[work]} ${depth.toLocaleString('en')}` : TITLES[work];
  return `${what}, ${file}${kernels ? `, ${kernels.toUpperCase()}` : ''}`;
}

const rows = all.filter((row) => !all.some((other) => titleOf(other) === titleOf(row) && other.ratio < row.ratio));

const farthest = Math.ceil(Math.max(...rows.flatMap((row) => row.ratios)));
const bottom = TOP + rows.length * LINE;
const x = (ratio: number): number => Math.round(LEFT + (ratio / farthest) * (WIDTH - LEFT - RIGHT));
const text = (left: number, top: number, words: string, anchor = 'start'): string =>
  `<text x="${left}" y="${top}" text-anchor="${anchor}">${words.replaceAll('&', '&amp;').replaceAll('<', '&lt;')}</text>`;

function tick(ratio: number): string[] {
  return [
    `<path d="M${x(ratio)} ${TOP - 4}V${bottom}" stroke="${ratio === 1 ? '#222' : '#ddd'}"/>`,
    text(x(ratio), bottom + 18, ratio === 1 ? 'peer' : `${ratio}×`, 'middle'),
  ];
}

function bar(row: Row, index: number): string[] {
  const { kernels, ratio, ratios } = row;
  const middle = TOP + index * LINE + LINE / 2;
  const most = x(Math.max(...ratios));
  return [
    text(LEFT - 10, middle + 4, titleOf(row), 'end'),
    `<rect x="${LEFT}" y="${middle - 8}" width="${x(ratio) - LEFT}" height="16" fill="${kernels ? '#f2bd94' : '#e8833a'}" opacity="0.85"/>`,
    `<path d="M${x(Math.min(...ratios))} ${middle}H${most}" stroke="#5c2c08" stroke-width="2"/>`,
    text(most + 6, middle + 4, ratio.toFixed(2)),
  ];
}

console.log(
  [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 32}" font-family="sans-serif" font-size="13">`,
    '<title>The speed of Rekindle over that of the faster peer</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    `<g font-size="16" font-weight="bold">${text(16, 26, 'Tokens a second, over the faster of llama.cpp and ik_llama.cpp')}</g>`,
    text(16, 46, 'A bar is the median of alternating rounds, and its line is their range.'),
    ...Array.from({ length: farthest }, (_, index) => tick(index + 1)).flat(),
    ...rows.flatMap(bar),
    '</svg>',
  ].join('\n'),
);
