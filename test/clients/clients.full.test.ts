/** Most agents' prompts would take a real model many minutes, so a scripted worker answers, under real templates. */
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { peerFolder } from '../support/peer.js';
import { checkStream } from '../support/response-stream.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { startRecorder } from './recorder.js';
import { CLIENTS, installedClients, QUESTIONS } from './setups.js';

const peer = peerFolder('the real clients');
const installed = installedClients('the real clients');

const NOTE = 'The heron lands at noon.';
const NEXT = '<|end|><|start|>assistant';

/** No template would write this spacing, and neither keeps the reasoning of a finished turn. */
const MODELS = {
  'Qwen-Qwen3-0.6B': {
    call: (name, values) =>
      `<think> I need the file. </think>Reading it.<tool_call>{"name":"${name}",  "arguments":${JSON.stringify(values)}}</tool_call>`,
    answer: (text) => `<think> That is all. </think>${text}`,
  },
  'openai-gpt-oss-120b': {
    call: (name, values) =>
      `<|channel|>analysis<|message|>I need the file.${NEXT}<|channel|>commentary<|message|>Reading it.${NEXT}` +
      `<|channel|>commentary to=functions.${name} <|constrain|>json<|message|>${JSON.stringify(values, null, 3)}`,
    answer: (text) => `<|channel|>analysis<|message|>That is all.${NEXT}<|channel|>final<|message|>${text}`,
  },
};

describe.runIf(peer && installed).each(Object.entries(MODELS))(
  'under the template of %s',
  (model, { call, answer }) => {
    let server: ScriptedServer;
    beforeAll(async () => {
      const chatTemplate = readFileSync(join(peer, 'source/models/templates', `${model}.jinja`), 'utf8');
      server = await serveScripted(['--model-id', 'local'], { chatTemplate, maxContext: 1_000_000 });
    });
    afterAll(() => server.stop());

    function placeFor(url: string) {
      // Codex will not keep its helper programs under the temporary folder, so `installed` must lie elsewhere.
      const home = mkdtempSync(join(installed, 'home-'));
      onTestFinished(() => rmSync(home, { recursive: true, force: true }));
      const place = { installed, home, project: join(home, 'project'), url };
      mkdirSync(place.project);
      writeFileSync(join(place.project, 'note.txt'), NOTE);
      return place;
    }

    it('Codex does the same over a WebSocket', async () => {
      const { worker, url } = server;
      const posts = async () => (await (await fetch(`${url}/metrics`)).text()).match(/^.*"POST".*responses.*$/gm);
      const before = await posts();
      worker.clear();
      worker.say(call(...CLIENTS.Codex.call()), answer('First answer.'), answer('Second answer.'));
      const printed = await CLIENTS.Codex.converse(placeFor(url), 'supports_websockets = true\n');
      expect(printed).toMatch(/First answer\..*Second answer\./s);
      expect(await posts()).toEqual(before);
      expect(worker.addedBy(1)).toContain(NOTE);
      expect(worker.addedBy(2)).toContain(QUESTIONS[1]);
    });

    it.each(Object.entries(CLIENTS))('%s runs a tool, and each prompt extends the last', async (_, client) => {
      const recorder = await startRecorder(server.url);
      onTestFinished(recorder.stop);
      const place = placeFor(recorder.url);
      const { worker } = server;
      worker.clear();
      worker.say(call(...client.call(place)), answer('First answer.'), answer('Second answer.'));

      const printed = await client.converse(place);
      expect(printed).toMatch(/First answer\..*Second answer\./s);
      const turns = recorder.exchanges.filter(({ path }) => /^\/v1\/(responses|messages|chat)/.test(path));
      expect(turns.map(({ status }) => status)).toEqual([200, 200, 200]);
      for (const { path, isStream, text } of turns) if (isStream && path.includes('responses')) checkStream(text);
      expect(worker.addedBy(1)).toContain(NOTE);
      expect(worker.addedBy(2)).toContain(QUESTIONS[1]);
    });
  },
);
