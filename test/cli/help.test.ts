import type { Command } from 'commander';
import { describe, expect, it } from 'vitest';
import { BENCH_ANSWERS, SERVER_ANSWERS } from '../../src/cli/llama-flags.js';
import { createProgram } from '../../src/cli/program.js';
import { SERVE_FLAGS } from '../../src/settings/flags.js';

const commandNamed = (name: string) => createProgram().commands.find((command) => command.name() === name) as Command;

/** What the command line prints, or "parsed" where it would have run the command. */
function printed(args: string[]): string {
  const program = createProgram();
  let text = '';
  const write = (more: string) => {
    text += more;
  };
  for (const command of [program, ...program.commands]) {
    command.exitOverride().configureOutput({ writeOut: write, writeErr: write, getOutHelpWidth: () => 80 });
    if (command !== program) command.action(() => write('parsed'));
  }
  try {
    program.parse(args, { from: 'user' });
  } catch (error) {
    if (!error.code?.startsWith('commander.')) throw error;
  }
  return text;
}

describe('--help', () => {
  const names = createProgram().commands.map((command) => [command.name()]);

  it.each([[], ...names].map((name) => [name]))('of %j is short, and its examples parse', (name) => {
    const help = printed([...name, '--help']);
    expect(help.split('\n').length).toBeLessThanOrEqual(36);
    const examples = help.split('Examples:\n')[1].split('\n\n')[0].trimEnd().split('\n');
    for (const example of examples) {
      const line = example.replace(/^.*?rekindle | +#.*/g, '');
      expect(printed(line.match(/"[^"]*"|\S+/g)), example).toMatch(line.includes('--help') ? /^Usage/ : /^parsed$/);
    }
  });

  it('all lists every flag of serve under its group, and the short help says so', () => {
    const all = printed(['serve', '--help', 'all']);
    const missing = SERVE_FLAGS.filter(
      ({ long, group }) => !all.includes(long.slice(2)) || !all.includes(`\n${group}:`),
    );
    expect(missing).toEqual([]);
    const short = printed(['serve', '--help']);
    expect(short).toMatch(/--port <port>.*rekindle serve --help all/s);
    expect(short).not.toContain('--heartbeat');
  });

  it('leaves the flags that it does not show among the suggestions', () => {
    expect(printed(['serve', '--hartbeat'])).toBe(
      "rekindle: unknown option '--hartbeat' (Did you mean --heartbeat?)\n",
    );
  });
});

describe("a flag of llama.cpp's", () => {
  it.each([
    ['serve m.gguf -ngl 99', '--gpu-memory caps'],
    ['serve m.gguf --n-cpu-moe 20', '--gpu-memory and --no-spill'],
    ['bench m.gguf -ts 3,1', 'use --gpu-memory with a size for each card'],
    ['run m.gguf --fit off', '"rekindle fit"'],
    ['serve m.gguf -c 4096', 'use --max-context'],
    ['serve m.gguf --ctx-size=4096', 'use --max-context'],
    ['serve m.gguf --mmproj p.gguf', 'use --mmproj-path'],
    ['serve -hf owner/repo', 'as MODEL'],
    ['run m.gguf --temp 0', 'use --temperature'],
    ['launch pi -ctk q8_0', 'use --kv-type'],
    ['launch pi -m m.gguf', 'use --model'],
    ['bench m.gguf -n 128', 'use --decode'],
    ['bench m.gguf -t 2', 'use --threads'],
    ['-m m.gguf -c 4096', 'rekindle serve'],
  ])('is answered in one line for %s', (line, answer) => {
    expect(printed(line.split(' ')).split('\n')).toEqual([expect.stringContaining(answer), '']);
  });

  it.each([
    ['serve', SERVER_ANSWERS],
    ['bench', BENCH_ANSWERS],
  ])('is unknown to %s, and each answer names only flags that it has', (name, answers) => {
    const ours = commandNamed(name).options.map(({ long }) => long);
    for (const [flags, answer] of Object.entries(answers)) {
      expect(ours).toEqual(expect.arrayContaining(answer.match(/--[\w-]+/g) ?? []));
      for (const flag of flags.split(' ')) expect(ours).not.toContain(flag);
    }
  });

  it('gets no answer that names a flag which the command lacks', () => {
    expect(printed(['bench', 'm.gguf', '-c', '4096'])).toBe("rekindle: unknown option '-c'\n");
  });
});
