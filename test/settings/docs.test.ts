/** Holds what follows each `<!-- flags: … -->` in docs/ to the table of settings. With REKINDLE_UPDATE=1 it rewrites it. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { serveCommand } from '../../src/cli/serve.js';
import { packageRoot } from '../../src/paths.js';
import { BENCH_FLAGS, type Flag, SERVE_FLAGS, WORKER_FLAGS, workerArguments } from '../../src/settings/flags.js';
import { GROUPS } from '../../src/settings/table.js';

/** A marker, and the paragraph behind it. */
const GENERATED = /^(<!-- flags: (.+) -->\n\n)(?:.+\n)+/gm;

const folder = join(packageRoot, 'docs');
const read = (page: string) => readFileSync(join(folder, page), 'utf8');
const pages = readdirSync(folder).filter((page) => page.endsWith('.md') && read(page).includes('<!-- flags:'));

const code = (text: unknown) => `\`${text}\``;
const listed = (items: string[], last: string) => `${items.slice(0, -1).join(', ')} ${last} ${items.at(-1)}`;
const capitalised = (text: string) => text.replace(/[\w`]/, (first) => first.toUpperCase());

function cellsOf({ long, value, help, off, docs, required, ...flag }: Flag) {
  const preset = flag.default ?? (flag.defaultHelp ? undefined : flag.worker?.default);
  const choices = Array.isArray(value?.[1]) ? `: ${listed(value[1].map(code), 'or')}` : '';
  const meaning = (...sentences: unknown[]) => capitalised([...sentences, docs].filter(Boolean).join('. '));
  if (value) {
    const defaults = [required && 'required', preset !== undefined && code(preset), flag.defaultHelp];
    return [code(long), defaults.filter(Boolean).join(', '), meaning(help + choices)];
  }
  if (!help) return [code(long.replace('--', '--no-')), 'off', meaning(off)];
  return [code(off ? long.replace('--', '--[no-]') : long), preset ? 'on' : 'off', meaning(help, off && `Off: ${off}`)];
}

function table(flags: Flag[]) {
  const rows = flags.map((flag) => `| ${cellsOf(flag).join(' | ')} |`.replace('|  |', '| |'));
  return ['| Flag | Default | Meaning |', '|---|---|---|', ...rows].join('\n');
}

/** What `serve` passes when it is given no flag, with all else in brackets. */
function argumentList() {
  const defaults = serveCommand().opts();
  const fromTheModel = ['tokenizerPath', 'bosId', 'eosId'];
  const lines = ['BIN'];
  for (const { name, value, required } of WORKER_FLAGS) {
    const pair = workerArguments({ [name]: defaults[name] ?? value[0].toUpperCase() }).join(' ');
    const shown = required || defaults[name] !== undefined || fromTheModel.includes(name) ? pair : `[${pair}]`;
    if (lines.at(-1).length + shown.length >= 116) lines.push('   ');
    lines[lines.length - 1] += ` ${shown}`;
  }
  return ['```', ...lines, '```'].join('\n');
}

function benchFlags() {
  const flags = BENCH_FLAGS.map(({ long }) => code(long));
  return `These flags are as for [\`serve\`](cli.md):\n${listed(flags, 'and')}.`;
}

const OTHERS = { worker: () => table(WORKER_FLAGS), arguments: argumentList, bench: benchFlags };

/** A marker names groups of the flags of `serve`, or one of the others. */
const render = (names: string) =>
  OTHERS[names]?.() ?? table(SERVE_FLAGS.filter(({ group }) => names.split(', ').includes(group)));

it.each(pages)('docs/%s has the flags of the table', (page) => {
  const expected = read(page).replace(GENERATED, (_, marker, names) => `${marker}${render(names)}\n`);
  if (process.env.REKINDLE_UPDATE) writeFileSync(join(folder, page), expected);
  expect(read(page), 'edit src/settings/table.ts, then run REKINDLE_UPDATE=1 npm test -- test/settings').toBe(expected);
});

it('each group of flags is on one page', () => {
  const shown = pages.flatMap((page) => [...read(page).matchAll(GENERATED)].flatMap((match) => match[2].split(', ')));
  expect(shown.sort()).toEqual([...Object.keys(GROUPS), ...Object.keys(OTHERS)].sort());
});
