/** Runs the real clients with the very settings that docs/guide/clients.md shows, and with their reporting turned off. */
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { packageRoot } from '../../src/paths.js';

export interface Place {
  /** Has node_modules/ with the clients from npm, a Python environment vibe/, and maybe a newer Node in node/. */
  installed: string;
  /** An empty folder. The client works in `project` inside it. */
  home: string;
  project: string;
  url: string;
}

/** Undefined after a warning. */
export function installedClients(neededBy: string) {
  if (!process.env.REKINDLE_CLIENTS) process.stderr.write(`\nSKIPPING ${neededBy}: REKINDLE_CLIENTS is not set\n\n`);
  return process.env.REKINDLE_CLIENTS || undefined;
}

export const QUESTIONS = ['What does note.txt say?', 'Say it once more.'];

const page = readFileSync(join(packageRoot, 'docs/guide/clients.md'), 'utf8');

function documented(heading: string, { url }: Place): string {
  const [, code] = /```\w+\n(.*?)```/s.exec(page.slice(page.indexOf(`## ${heading}\n`)));
  return code.replaceAll('http://127.0.0.1:8000', url);
}

function write({ home }: Place, path: string, text: string): string {
  mkdirSync(dirname(join(home, path)), { recursive: true });
  writeFileSync(join(home, path), text);
  return join(home, path);
}

/** It inherits no variable but PATH, so it finds no account. */
async function run({ installed, home, project }: Place, command: string[], env: object = {}): Promise<string> {
  const options = {
    cwd: project,
    timeout: 800_000,
    env: { PATH: `${join(installed, 'node/bin')}:${process.env.PATH}`, HOME: home, DO_NOT_TRACK: '1', ...env },
  };
  const running = promisify(execFile)(command[0], command.slice(1), options);
  running.child.stdin.end();
  return (await running).stdout;
}

/** `call` is one that reads the note. `converse` asks both questions, and returns what the client printed. */
export const CLIENTS = {
  Codex: {
    call: () => ['exec_command', { cmd: 'cat note.txt' }],
    async converse(place: Place, providerSettings = '') {
      const quiet =
        '[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\nplugins = false\napps = false\n';
      write(
        place,
        '.codex/config.toml',
        `check_for_update_on_startup = false\n${documented('Codex', place)}${providerSettings}${quiet}`,
      );
      const codex = [join(place.installed, 'node_modules/.bin/codex'), 'exec', '--skip-git-repo-check'];
      return (
        (await run(place, [...codex, QUESTIONS[0]])) + (await run(place, [...codex, 'resume', '--last', QUESTIONS[1]]))
      );
    },
  },
  'Claude Code': {
    call: ({ project }: Place) => ['Read', { file_path: join(project, 'note.txt') }],
    async converse(place: Place) {
      const exported = [...documented('Claude Code', place).matchAll(/^export (\w+)=(.*)$/gm)].map((match) =>
        match.slice(1),
      );
      const quiet = { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1', DISABLE_TELEMETRY: '1', DISABLE_AUTOUPDATER: '1' };
      const env = { ...Object.fromEntries(exported), ...quiet };
      const claude = [
        process.execPath,
        join(place.installed, 'node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs'),
        '-p',
      ];
      return (
        (await run(place, [...claude, QUESTIONS[0]], env)) +
        (await run(place, [...claude, '--continue', QUESTIONS[1]], env))
      );
    },
  },
  'Mistral Vibe': {
    call: ({ project }: Place) => ['read_file', { path: join(project, 'note.txt') }],
    async converse(place: Place) {
      const quiet = ['telemetry', 'update_checks', 'auto_update', 'connectors']
        .map((name) => `enable_${name} = false\n`)
        .join('');
      write(place, '.vibe/config.toml', `${quiet}${documented('Mistral Vibe', place)}[experiments]\nenable = false\n`);
      const vibe = [join(place.installed, 'vibe/bin/vibe'), '--trust'];
      return (
        (await run(place, [...vibe, '-p', QUESTIONS[0]])) +
        (await run(place, [...vibe, '--continue', '-p', QUESTIONS[1]]))
      );
    },
  },
  pi: {
    call: () => ['read', { path: 'note.txt' }],
    async converse(place: Place, questions = QUESTIONS) {
      write(place, '.pi/agent/models.json', documented('pi', place));
      // A real model drives it in one test, so it gets only the tools that change nothing.
      const pi = [join(place.installed, 'node_modules/.bin/pi'), '--offline', '--tools', 'read,grep,find,ls'];
      let printed = '';
      for (const question of questions) {
        const resume = printed ? ['--continue'] : [];
        printed += await run(place, [...pi, '--model', 'rekindle/local', ...resume, '-p', question]);
      }
      return printed;
    },
  },
  'Agents SDK': {
    call: () => ['read_note', {}],
    converse(place: Place) {
      symlinkSync(join(place.installed, 'node_modules'), join(place.home, 'node_modules'));
      const script = `${documented('OpenAI Agents SDK', place)}
        import { readFileSync } from 'node:fs';
        import { tool } from '@openai/agents';
        import { z } from 'zod';
        const execute = () => readFileSync('note.txt', 'utf8');
        agent.tools.push(tool({ name: 'read_note', description: 'Reads the note.', parameters: z.object({}), execute }));
        const first = await run(agent, ${JSON.stringify(QUESTIONS[0])}, { stream: true });
        await first.completed;
        const second = await run(agent, [...first.history, { role: 'user', content: ${JSON.stringify(QUESTIONS[1])} }]);
        console.log(first.finalOutput, second.finalOutput);`;
      return run(place, [process.execPath, write(place, 'agent.mjs', script)]);
    },
  },
};
