/** Holds the docs' list of flags to the table of settings and to `--help`. REKINDLE_UPDATE=1 rewrites the list. */
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { type Flag, SERVE_FLAGS } from '../../src/settings/flags.js';
import { GROUPS } from '../../src/settings/table.js';

const PAGE = join(packageRoot, 'docs/reference/cli.md');
const GENERATED = /(?<=<!-- flags -->\n).*(?=<!-- end of flags -->)/s;

const read = () => readFileSync(PAGE, 'utf8');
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

const section = (name: string) => `\n### ${name}\n\n${table(SERVE_FLAGS.filter(({ group }) => group === name))}\n`;

it('the list of flags follows the table of settings', () => {
  const expected = `${Object.keys(GROUPS).map(section).join('')}\n`;
  if (process.env.REKINDLE_UPDATE)
    writeFileSync(
      PAGE,
      read().replace(GENERATED, () => expected),
    );
  const advice = 'edit src/settings/table.ts, then run REKINDLE_UPDATE=1 npm test -- test/docs';
  expect(GENERATED.exec(read())[0], advice).toBe(expected);
});

it('the list has the flags that --help prints, and no others', () => {
  const main = join(packageRoot, 'dist/bundle/cli/main.cjs');
  const help = execFileSync(process.execPath, [main, 'serve', '--help', 'all'], { encoding: 'utf8' });
  const printed = [...help.matchAll(/^ {2}(?:-\w, )?(--[\w-]+)/gm)].map(([, flag]) => flag);
  const documented = [...read().matchAll(/^\| `--(\[no-\])?([\w-]+)`/gm)].flatMap(([, negatable, name]) =>
    negatable ? [`--${name}`, `--no-${name}`] : [`--${name}`],
  );
  expect([...documented, '--help'].sort()).toEqual(printed.sort());
});
