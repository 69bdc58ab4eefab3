/** `rekindle launch` with the real agents, for a user whose own settings name another provider. */
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { compiledPath } from '../../src/paths.js';
import { peerFolder } from '../support/peer.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { startRecorder } from './recorder.js';
import { installedClients, QUESTIONS } from './setups.js';

const peer = peerFolder('launching the real agents');
const installed = installedClients('launching the real agents');

const NOTE = 'The heron lands at noon.';
const QUIET = {
  ...{ DO_NOT_TRACK: '1', npm_config_offline: 'true', PI_OFFLINE: '1', PI_TELEMETRY: '0' },
  ...{ CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1', DISABLE_TELEMETRY: '1', DISABLE_AUTOUPDATER: '1' },
  ...Object.fromEntries(
    ['AUTOUPDATE', 'MODELS_FETCH', 'DEFAULT_PLUGINS', 'LSP_DOWNLOAD'].map((name) => [`OPENCODE_DISABLE_${name}`, '1']),
  ),
};

/** `other` is the address of the user's usual provider. */
const userFiles = (other: string) => ({
  'project/note.txt': `${NOTE}\n`,
  '.claude/settings.json': JSON.stringify({
    model: 'opus',
    env: { ANTHROPIC_BASE_URL: other, ANTHROPIC_AUTH_TOKEN: 'theirs', ANTHROPIC_MODEL: 'theirs' },
  }),
  '.codex/config.toml': `model = "theirs"\nmodel_provider = "other"\ncheck_for_update_on_startup = false
[model_providers.other]\nname = "Other"\nbase_url = "${other}"\nwire_api = "responses"
[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\nplugins = false\napps = false\n`,
  '.config/opencode/opencode.json': JSON.stringify({
    $schema: 'https://opencode.ai/config.json',
    ...{ model: 'other/theirs', small_model: 'other/theirs' },
    provider: { other: { npm: '@ai-sdk/openai-compatible', options: { baseURL: other }, models: { theirs: {} } } },
  }),
  '.pi/agent/settings.json': JSON.stringify({ defaultProvider: 'other', defaultModel: 'theirs' }),
  '.pi/agent/models.json': JSON.stringify({
    providers: { other: { baseUrl: other, api: 'openai-completions', apiKey: 'theirs', models: [{ id: 'theirs' }] } },
  }),
});

function newUser(other: string) {
  // Codex will not keep its helper programs under the temporary folder.
  const home = mkdtempSync(join(installed, 'home-'));
  onTestFinished(() => rmSync(home, { recursive: true, force: true }));
  const files = userFiles(other);
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    writeFileSync(join(home, path), text);
  }
  const state = () =>
    Object.keys(files).map((path) => [
      path,
      readFileSync(join(home, path), 'utf8'),
      statSync(join(home, path)).mtimeMs,
    ]);
  const before = state();
  const project = join(home, 'project');
  return {
    project,
    launch(args: string[]) {
      const PATH = [join(installed, 'node/bin'), join(installed, 'node_modules/.bin'), process.env.PATH].join(':');
      const options = { cwd: project, timeout: 800_000, env: { PATH, HOME: home, ...QUIET } };
      const running = promisify(execFile)(process.execPath, [compiledPath('cli/main.js'), 'launch', ...args], options);
      running.child.stdin.end();
      return running;
    },
    expectUnchanged() {
      expect(state()).toEqual(before);
      const added = readdirSync(home, { recursive: true }).filter(
        (path) => !(path in files) && statSync(join(home, path), { throwIfNoEntry: false })?.isFile(),
      );
      console.log('New files:', ...new Set(added.map((path) => path.split('/').slice(0, 3).join('/'))));
    },
  };
}

const AGENTS = {
  claude: {
    call: (project: string) => ['Read', { file_path: join(project, 'note.txt') }],
    turns: [['-p'], ['--continue', '-p']],
  },
  codex: {
    call: () => ['exec_command', { cmd: 'cat note.txt' }],
    turns: [
      // A setting of the user's behind a subcommand must not push ours out.
      ['exec', '--skip-git-repo-check', '-c', 'hide_agent_reasoning=true'],
      ['exec', '--skip-git-repo-check', 'resume', '--last'],
    ],
  },
  opencode: {
    call: (project: string) => ['read', { filePath: join(project, 'note.txt') }],
    turns: [['run'], ['run', '--continue']],
  },
  pi: { call: () => ['read', { path: 'note.txt' }], turns: [['-p'], ['--continue', '-p']] },
};

describe.runIf(peer && installed)('rekindle launch', { timeout: 900_000 }, () => {
  let server: ScriptedServer;
  /** Stands for the user's usual provider, and must hear nothing. */
  let other: Awaited<ReturnType<typeof startRecorder>>;
  beforeAll(async () => {
    const chatTemplate = readFileSync(join(peer, 'source/models/templates/Qwen-Qwen3-0.6B.jinja'), 'utf8');
    const flags = ['--model-id', 'org/big:Q4_K_M', '--api-key', 'sesame'];
    server = await serveScripted(flags, { chatTemplate, maxContext: 1_000_000 });
    other = await startRecorder(server.url);
  });
  afterAll(async () => {
    other.stop();
    await server.stop();
  });

  it.each(Object.entries(AGENTS))('takes %s through a tool call and a warm turn', async (name, { call, turns }) => {
    const user = newUser(other.url);
    const { worker } = server;
    const [tool, values] = call(user.project);
    worker.clear();
    other.exchanges.length = 0;
    // No template would write this spacing, or keep the reasoning of a finished turn.
    worker.say(
      `<think> I need the file. </think><tool_call>{"name":"${tool}",  "arguments":${JSON.stringify(values)}}</tool_call>`,
      '<think> That is all. </think>First answer.',
      '<think> That is all. </think>Second answer.',
    );
    const flags = [name, '--url', server.url, '--api-key', 'sesame', '--model', 'org/big:Q4_K_M', '--'];
    for (const [at, answer] of ['First answer.', 'Second answer.'].entries()) {
      expect((await user.launch([...flags, ...turns[at], QUESTIONS[at]])).stdout).toContain(answer);
    }
    expect(worker.requests).toHaveLength(3);
    expect(worker.addedBy(1)).toContain(NOTE);
    expect(worker.addedBy(2)).toContain(QUESTIONS[1]);
    expect(other.exchanges).toEqual([]);
    user.expectUnchanged();
  });

  it('starts a real model for pi, whose next launch is warm from the disk', async () => {
    const user = newUser(other.url);
    const model = ['--model', join(peer, 'gguf/granite-4.0-350m-Q8_0.gguf'), '--threads', '1', '--kv-memory', '1GiB'];
    const flags = [...model, '--temperature', '0', '--max-tokens', '60', '--log-level', 'info'];
    const ask = async (...args: string[]) => {
      // A real model drives it, so it gets only a tool that changes nothing.
      const { stdout, stderr } = await user.launch(['pi', ...flags, '--', '--tools', 'read', ...args]);
      const logged = stderr.split('\n').filter((line) => line.includes('llm_turn_stats'));
      return { stdout, turns: logged.map((line) => JSON.parse(line)) };
    };
    const first = await ask('-p', 'Read the file note.txt and tell me what it says.');
    const second = await ask('--continue', '-p', QUESTIONS[1]);
    const turns = [...first.turns, ...second.turns];
    console.table(turns, ['prompt_tokens', 'cached_tokens', 'completion_tokens', 'reuse_reason', 'finish_reason']);
    console.log(first.stdout, second.stdout);
    expect(first.stdout).toMatch(/heron lands at noon/i);
    expect(second.turns[0].reuse_reason).toBe('restored');
    for (const [index, { cached_tokens: reused }] of turns.slice(1).entries()) {
      expect(reused).toBeGreaterThanOrEqual(turns[index].prompt_tokens + turns[index].completion_tokens - 1);
    }
    user.expectUnchanged();
  });
});
