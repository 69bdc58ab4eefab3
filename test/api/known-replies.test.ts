/** Replies with calls that come back with no session id. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { newCallId } from '../../src/turn/call-ids.js';
import { KnownReplies } from '../../src/turn/sessions/known-replies.js';
import { TranscriptFiles } from '../../src/turn/sessions/transcript-files.js';
import { idsOf, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, scratchFolder, user } from '../support/server/serve.js';

const folder = scratchFolder();
const start = () => serveScripted([], { savedKv: { folder: folder.path, vocabulary: 'one' } });
let server: ScriptedServer;
beforeAll(async () => {
  server = await start();
});
afterAll(() => server.stop().then(folder.remove));

const written =
  '<think>\nIt is quiet.\n</think>\n\n<tool_call>\n{"name":"book","arguments":{"room":"Attic","nights":2}}\n</tool_call>';
const sorted = { nights: 2, room: 'Attic' };
const question = user('A room, please.');
const spliced = () => [...server.worker.prompt.matchAll(/⟦(.*?)⟧/gs)].map(([, text]) => text);

interface Echo {
  id: string;
  name?: string;
  input?: object;
  text?: string;
  reasoning?: string;
}

const messagesTools = [
  { name: 'book', description: bookTool.function.description, input_schema: bookTool.function.parameters },
];
const postMessages = async (messages: object[], tail = '') =>
  (
    await server.post(`/v1/messages${tail}`, {
      model: 'org/model',
      max_tokens: 999,
      thinking: { type: 'adaptive' },
      tools: messagesTools,
      messages,
    })
  ).json();

const apis = {
  chat: {
    call: async () =>
      (await server.chat({ messages: [question], tools: [bookTool] })).choices[0].message.tool_calls[0].id,
    echo: ({ id, name = 'book', input = sorted, text, reasoning }: Echo) => {
      const tool_calls = [{ id, type: 'function', function: { name, arguments: JSON.stringify(input) } }];
      const reply = { role: 'assistant', content: text, reasoning, tool_calls };
      return server.chat({
        messages: [question, reply, { role: 'tool', tool_call_id: id, content: 'Done' }],
        tools: [bookTool],
      });
    },
  },
  messages: {
    call: async () => (await postMessages([question])).content.at(-1).id,
    echo: ({ id, name = 'book', input = sorted, text, reasoning }: Echo, tail = '') => {
      const content = [
        ...(reasoning ? [{ type: 'thinking', thinking: reasoning }] : []),
        ...(text ? [{ type: 'text', text }] : []),
        { type: 'tool_use', id, name, input },
      ];
      const result = user([{ type: 'tool_result', tool_use_id: id, content: 'Done' }]);
      return postMessages([question, { role: 'assistant', content }, result], tail);
    },
  },
};

function callOn(api: keyof typeof apis): Promise<string> {
  server.worker.say(written);
  return apis[api].call();
}

it.each(['chat', 'messages'])(
  '%s: splices a call with sorted keys and no reasoning, and none that has changed',
  async (api) => {
    const { echo } = apis[api];
    const id = await callOn(api);
    await echo({ id });
    expect(server.worker.addedBy()).toContain('Done');
    const changes = [
      { input: { ...sorted, nights: 3 } },
      { name: 'fly' },
      { text: 'Sure.' },
      { reasoning: 'Hm.' },
      { id: newCallId() },
    ];
    for (const change of changes) {
      await echo({ id, ...change });
      expect([change, spliced()]).toEqual([change, []]);
    }
    await echo({ id });
    expect(spliced()).toEqual([written]);
  },
);

it('counts the tokens of the spliced prompt', async () => {
  const id = await callOn('messages');
  await apis.messages.echo({ id });
  expect((await apis.messages.echo({ id }, '/count_tokens')).input_tokens).toBe(idsOf(server.worker.last).length);
});

it("keeps no record of a session's call that would outlive the session", async () => {
  server.worker.say(written);
  const { choices } = await server.chat({ session_id: 'private', messages: [question], tools: [bookTool] });
  await apis.chat.echo({ id: choices[0].message.tool_calls[0].id });
  expect(spliced()).toEqual([]);
});

it('splices after a restart, on either API', async () => {
  const ids = [await callOn('chat'), await callOn('messages')];
  await server.stop();
  server = await start();
  for (const { echo } of Object.values(apis)) {
    for (const id of ids) {
      await echo({ id });
      expect(spliced()).toEqual([written]);
    }
  }
});

it('keeps memory and disk within the budget, and forgets the least recently used', async () => {
  const root = scratchFolder();
  onTestFinished(root.remove);
  const files = new TranscriptFiles(root.path, 'model', console);
  const known = new KnownReplies(20 * 1024 + 400, files);
  const replies = Array.from({ length: 50 }, () => ({
    role: 'assistant',
    content: '',
    reasoning: '',
    calls: [{ id: newCallId(), name: 'book', arguments: '{}' }],
  }));
  const placesIn = async (store: KnownReplies, messages = replies) =>
    (await store.recognize({ messages, tools: [] })).messages.flatMap(({ splice }) => splice?.ids[0] ?? []);
  for (const [at, reply] of replies.entries()) {
    known.record(reply, { ids: Uint32Array.of(at), preamble: '' });
    await placesIn(known, replies.slice(0, 1));
  }
  await files.settled();
  expect(readdirSync(join(root.path, 'transcripts'))).toHaveLength(20);
  const kept = [0, ...Array.from({ length: 19 }, (_, at) => 31 + at)];
  expect(await placesIn(new KnownReplies(2 ** 20, files))).toEqual(kept);
  expect(await placesIn(known)).toEqual(kept);
});
