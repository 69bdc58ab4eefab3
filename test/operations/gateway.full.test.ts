/** Two servers with real weights behind SMG, which runs with the command that docs/reference/operations.md shows. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import OpenAI from 'openai';
import { expect, it, onTestFinished, vi } from 'vitest';
import { freePort } from '../../bench/peer/servers.js';
import { packageRoot } from '../../src/paths.js';
import { installedClients } from '../clients/setups.js';
import { peerFolder } from '../support/peer.js';
import { scratchFolder, serve, user } from '../support/server/serve.js';

const peer = peerFolder('the gateway');
const installed = installedClients('the gateway');
const KEY = 'sesame';
const headers = { authorization: `Bearer ${KEY}`, 'content-type': 'application/json' };
const TOPICS = 'Tea Rivers Bread Glass Owls Maps Salt Kites Ferns Clocks'.split(' ');
const waitFor = (check: () => unknown) => vi.waitFor(check, { timeout: 90_000, interval: 250 });

async function startGateway(servers: string[]) {
  const [documented] = /^smg launch (.*\\\n)*.*/m.exec(
    readFileSync(join(packageRoot, 'docs/reference/operations.md'), 'utf8'),
  );
  const port = await freePort();
  const own = { 'http://10.0.0.1:8000': servers[0], 'http://10.0.0.2:8000': servers[1], '"$REKINDLE_API_KEY"': KEY };
  const args = documented.split(/[\s\\]+/).map((word) => own[word] ?? word);
  expect(args.filter((word) => word.includes('://'))).toEqual(servers);
  const ports = ['--port', `${port}`, '--prometheus-port', `${await freePort()}`];
  const home = scratchFolder();
  const child = spawn(join(installed, 'venv/bin/smg'), [...args.slice(1), ...ports], {
    env: { HOME: home.path },
    stdio: 'ignore',
  });
  const closed = once(child, 'close');
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await closed.finally(home.remove);
  });
  const url = `http://127.0.0.1:${port}`;
  const healthy = async () => {
    const { workers } = await (await fetch(`${url}/workers`, { headers })).json();
    return workers.flatMap((worker) => (worker.is_healthy ? worker.url : [])).sort();
  };
  await waitFor(async () => expect(await healthy()).toEqual([...servers].sort()));
  return { url, healthy };
}

it.runIf(peer && installed)('conversations stay warm, and outlast a server', { timeout: 600_000 }, async () => {
  const model = join(peer, 'gguf/SmolLM2-135M-Instruct-Q8_0.gguf');
  const flags = `--model-id local --api-key ${KEY} --threads 1 --max-context 1024 --kv-memory 256MiB`.split(' ');
  const servers = await Promise.all([1, 2].map(() => serve([model, ...flags])));
  onTestFinished(() => Promise.all(servers.map((server) => server.stop())));
  const gateway = await startGateway(servers.map(({ url }) => url));
  const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: KEY, maxRetries: 0 });

  /** Says whether the server had all of the conversation's earlier tokens. */
  function conversation(session?: string) {
    const messages = [];
    let earlier = 0;
    return async (text: string) => {
      messages.push(user(text));
      const body = { model: 'local', messages, max_tokens: 6, temperature: 0, stream_options: { include_usage: true } };
      const stream = client.chat.completions.stream(body, { headers: { 'x-session-affinity': session } });
      const { choices, usage } = await stream.finalChatCompletion();
      expect(choices[0].message.content).toMatch(/\w/);
      messages.push({ role: 'assistant', content: choices[0].message.content });
      const isWarm = usage.prompt_tokens_details.cached_tokens >= earlier - 1;
      earlier = usage.total_tokens;
      return isWarm;
    };
  }
  const conversations = TOPICS.map(() => conversation());
  const round = async (textOf: (topic: string) => string, all = conversations) => {
    const warm = [];
    for (const [at, say] of all.entries()) warm.push(await say(textOf(TOPICS[at])));
    return warm;
  };
  const allWarm = TOPICS.map(() => true);

  await round((topic) => `${topic} are my subject today. Please tell me one fact about them that few people know.`);
  expect(await round(() => 'Why is that?')).toEqual(allWarm);
  expect(await round(() => 'Say more.')).toEqual(allWarm);
  const shares = servers.map((server) => server.log('llm_turn_stats').length);
  expect(Math.min(...shares)).toBeGreaterThan(0);

  // So much new text leaves too small a share for the gateway to match, and only the header keeps the server.
  const named = TOPICS.slice(0, 6).map((topic) => conversation(topic));
  await round((topic) => `Hi, ${topic}.`, named);
  expect(await round(() => 'Here is a long result. '.repeat(8), named)).toEqual(allWarm.slice(0, 6));

  const [killed, left] = shares[0] > shares[1] ? servers : [...servers].reverse();
  const before = left.log('llm_turn_stats').length;
  killed.child.kill('SIGKILL');
  await killed.exited;
  expect(await round(() => 'And then?')).toContain(false);
  expect(await round(() => 'Thank you.')).toEqual(allWarm);
  await round(() => 'Bye.', named);
  await waitFor(() => expect(left.log('llm_turn_stats')).toHaveLength(before + 26));
  await waitFor(async () => expect(await gateway.healthy()).toEqual([left.url]));

  for (const [path, body] of [
    ['completions', { prompt: 'Hi', max_tokens: 2 }],
    ['messages', { messages: [user('Hi')], max_tokens: 2 }],
    ['responses', { input: 'Hi', max_output_tokens: 2 }],
  ]) {
    const init = { method: 'POST', headers, body: JSON.stringify({ model: 'local', ...body }) };
    expect([path, (await fetch(`${gateway.url}/v1/${path}`, init)).status]).toEqual([path, 200]);
  }
});
