/** Runs the compiled `rekindle` command on a real pseudo-terminal, which util-linux's `script` provides. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, onTestFinished, vi } from 'vitest';
import { compiledPath } from '../../src/paths.js';

/** `env` marks a command, and `left` gives the command lines of its descendants that still run, detached or not. */
export function processMark() {
  const id = randomUUID();
  const read = (path: string) => {
    try {
      return readFileSync(path, 'utf8');
    } catch {
      return '';
    }
  };
  const left = () =>
    readdirSync('/proc')
      .filter((pid) => /^\d+$/.test(pid) && read(`/proc/${pid}/environ`).includes(id))
      .map((pid) => read(`/proc/${pid}/cmdline`).replaceAll('\0', ' '));
  return { env: { REKINDLE_TEST_MARK: id }, left };
}

/** `rest` is more of the shell's line, such as a redirection. */
export function onTerminal(args: string[], env: NodeJS.ProcessEnv, rest = '') {
  const words = [process.execPath, compiledPath('cli/main.js'), ...args].map((word) => `'${word}'`);
  const child = spawn('script', ['-qefc', `stty cols 120 rows 40; exec ${words.join(' ')} ${rest}`, '/dev/null'], {
    env: { SHELL: '/bin/sh', TERM: 'xterm-256color', ...env },
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let screen = '';
  let seen = 0;
  child.stdout.setEncoding('utf8').on('data', (text) => {
    screen += text;
  });
  return {
    child,
    screen: () => screen,
    type: (keys: string) => void child.stdin.write(keys),
    /** Waits for text that comes after the last that was waited for. */
    async shows(text: string) {
      await vi.waitFor(() => expect(screen.slice(seen)).toContain(text), { timeout: 60_000, interval: 10 });
      seen = screen.indexOf(text, seen) + text.length;
    },
    exited: once(child, 'close').then(([status]) => status),
  };
}
