import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { gate, idsOf, type ScriptedServer, serveScripted, tokenize } from '../support/server/scripted-worker.js';
import { bookTool, eventually, user } from '../support/server/serve.js';
import { recipientTemplate } from '../support/server/templates.js';

let server: ScriptedServer;
let session_id: string;
let sessions = 0;
beforeAll(async () => {
  server = await serveScripted(['--heartbeat', '0.05'], { chatTemplate: recipientTemplate });
});
afterAll(() => server.stop());
beforeEach(() => {
  server.worker.clear();
  session_id = `s/${sessions++}`;
});

const question = user('Where?');
const reasoning = '\nCheck the board.\n';
const answer = ` to=self<|message|>${reasoning}<|eom|><|start|>assistant to=user<|message|>Platform 4.`;
const invoke = (room: string) =>
  `<atem:invoke name="book"><atem:parameter name="room">${room}</atem:parameter>` +
  '<atem:parameter name="nights">2</atem:parameter></atem:invoke>';
const twoCalls = ` to=book<|message|>${invoke('Attic')}${invoke('Garden')}`;
const assistant = (content: unknown, more = {}) => ({ role: 'assistant', content, ...more });
const calls = (...made: [string, string][]) => ({
  tool_calls: made.map(([name, given], at) => ({ id: `other${at}`, function: { name, arguments: given } })),
});
const [attic, garden] = ['Attic', 'Garden'].map((room) => `{ "nights" : 2.0, "room": "${room}" }`);
const spliced = () => [...server.worker.prompt.matchAll(/⟦(.*?)⟧/gs)].map(([, text]) => text);
const sessionRoute = (method: string, tail = '') =>
  fetch(`${server.url}/v1/sessions/${encodeURIComponent(session_id)}${tail}`, { method }).then((reply) => reply.json());

async function turn(script: object | string, messages: object[], fields = {}) {
  server.worker.say(script);
  return (await server.chat({ session_id, messages, tools: [bookTool], ...fields })).choices[0].message;
}

describe('matching', () => {
  const hidden = { chat_template_kwargs: { return_reasoning: false } };
  const parts = ['Platform ', '4.'].map((text) => ({ type: 'text', text }));

  it.each([
    ['both unchanged', answer, {}, assistant('Platform 4.', { reasoning_content: reasoning }), true],
    ['text parts, and the other name of reasoning', answer, {}, assistant(parts, { reasoning }), true],
    ['reasoning as a part', answer, {}, assistant([{ type: 'thinking', thinking: reasoning }, ...parts]), true],
    ['another reasoning as a part', answer, {}, assistant([{ type: 'reasoning', text: 'Hm.' }, ...parts]), false],
    ['reasoning missing', answer, {}, assistant('Platform 4.'), true],
    ['reasoning null', answer, {}, assistant('Platform 4.', { reasoning_content: null }), true],
    ['reasoning empty', answer, {}, assistant('Platform 4.', { reasoning_content: '' }), true],
    ['reasoning not returned, and missing', answer, hidden, assistant('Platform 4.'), true],
    ['reasoning not returned, and null', answer, hidden, assistant('Platform 4.', { reasoning: null }), true],
    ['reasoning reworded', answer, {}, assistant('Platform 4.', { reasoning: 'Check the board.' }), false],
    ['reasoning sent where none was returned', answer, hidden, assistant('Platform 4.', { reasoning }), false],
    ['other content', answer, {}, assistant('Platform 5.'), false],
    ['calls respaced, with other ids', twoCalls, {}, assistant(null, calls(['book', attic], ['book', garden])), true],
    ['a call with another name', twoCalls, {}, assistant('', calls(['fly', attic], ['book', garden])), false],
    ['a call with another value', twoCalls, {}, assistant('', calls(['book', attic], ['book', attic])), false],
    ['calls in another order', twoCalls, {}, assistant('', calls(['book', garden], ['book', attic])), false],
  ])('%s', async (_, text, fields, sentBack, isSpliced) => {
    await turn(text, [question], fields);
    await turn('ok', [question, sentBack, user('Thanks')]);
    expect(spliced()).toEqual(isSpliced ? [text] : []);
  });

  it('makes the next prompt extend the last one and its reply exactly, streamed or not', async () => {
    server.worker.say(twoCalls);
    const body = { session_id, messages: [question], tools: [bookTool] };
    const reply = await server.client.chat.completions.stream(body).finalMessage();
    const before = [...idsOf(server.worker.last), ...tokenize(twoCalls)];
    await turn('ok', [question, reply, { role: 'tool', tool_call_id: reply.tool_calls[0].id, content: 'Done' }]);
    const after = '<|eot|><|start|>tool book<|message|>Done<|eot|><|start|>assistant';
    expect(idsOf(server.worker.last)).toEqual([...before, ...tokenize(after)]);
  });

  it('splices a turn that ended on length', async () => {
    const text = ' to=self<|message|>Still weigh';
    const reply = await turn({ text, finish: 'LENGTH' }, [question]);
    await turn('ok', [question, reply, user('And?')]);
    expect(spliced()).toEqual([text]);
  });

  it('renders a turn that a stop string cut as text, and splices later ones', async () => {
    const first = [question, await turn(' to=user<|message|>goHALTmore', [question], { stop: 'HALT' }), user('2')];
    await turn('ok', [...first, await turn(answer, first), user('3')]);
    expect(spliced()).toEqual([answer]);
    expect(server.worker.prompt).toContain('to=user<|message|>go<|eot|>');
  });

  it.each(['user', 'system', 'tool'])('splices behind a changed %s message', async (role) => {
    const reply = await turn(answer, [{ role, content: 'First' }, question]);
    await turn('ok', [{ role, content: 'Second' }, question, reply, user('Thanks')]);
    expect(spliced()).toEqual([answer]);
  });

  it.each([
    ['kept', 'edited', true],
    ['restored', 'B', false],
  ])('keeps A and D after an edit of B that is then %s', async (_, fifthB, extendsFourth) => {
    const history = (...replies: string[]) => [question, ...replies.flatMap((reply) => [assistant(reply), question])];
    for (const [at, reply] of ['A', 'B', 'C'].entries()) await turn(reply, history(...['A', 'B'].slice(0, at)));
    await turn('D', history('A', 'edited', 'C'));
    expect(spliced()).toEqual(['A']);
    const fourth = [...idsOf(server.worker.last), ...tokenize('D')].join();
    await turn('E', history('A', fifthB, 'C', 'D'));
    expect(spliced()).toEqual(['A', 'D']);
    expect(idsOf(server.worker.last).join().startsWith(fourth)).toBe(extendsFourth);
  });

  it('discards later records when an earlier turn is made again', async () => {
    const first = [question, await turn('A', [question]), question];
    await turn('B', first);
    await turn('A', [question]);
    await turn('ok', [...first, assistant('B'), question]);
    expect(spliced()).toEqual(['A']);
  });

  it('stores nothing of a failed turn, and nothing without an id', async () => {
    await expect(turn({ text: 'A', finish: 'FAILED' }, [question])).rejects.toThrow();
    await turn('A', [question], { session_id: null });
    for (const fields of [{}, { session_id: null }]) {
      await turn('ok', [question, assistant('A'), question], fields);
      expect(spliced()).toEqual([]);
    }
  });
});

describe('the id', () => {
  it('is the first of the body and four headers, and an empty header is passed over', async () => {
    const names = ['X-ExecuTorch-Session-ID', 'session_id', 'x-session-affinity', 'thread-id'];
    const headers = Object.fromEntries([...names, 'session-id'].map((name) => [name, `from-${name}`]));
    await server.chat({ messages: [question], session_id: 'body' }, { headers });
    for (const name of [...names, 'session-id']) {
      await server.post('/v1/chat/completions', { messages: [question] }, { headers });
      headers[name] = '';
    }
    const expected = ['body', ...names.map((name) => `from-${name}`), ''];
    expect(server.worker.requests.map(({ sessionId }) => sessionId)).toEqual(expected);
  });

  it.each([
    ['POST', '/reset', 'reset'],
    ['DELETE', '', 'closed'],
  ])('%s%s forgets the transcript and the KV, and takes an unknown id', async (method, tail, key) => {
    expect(await sessionRoute(method, tail)).toEqual({ [key]: true, session_id });
    const reply = await turn(answer, [question]);
    await sessionRoute(method, tail);
    expect(server.worker.journal.at(-1)).toBe(`forget ${session_id}`);
    await turn('ok', [question, reply, question]);
    expect(spliced()).toEqual([]);
    session_id = 'a b';
    expect((await sessionRoute(method, tail)).error.code).toBe('invalid_session_id');
  });
});

describe('the lock', () => {
  const open = (fields = {}) => server.chat({ session_id, messages: [question], stream: true, ...fields });

  it('holds a second chat back until the first is on record, but no other session', async () => {
    const first = gate();
    server.worker.say({ text: 'A', hold: first.opened });
    await open();
    const second = server.chat({ session_id, messages: [question, assistant('A'), question] });
    await server.chat({ session_id: 'another', messages: [question] });
    expect(server.worker.requests).toHaveLength(2);
    first.open();
    await second;
    expect(spliced()).toEqual(['A']);
  });

  it('sends heartbeats to a stream that waits long, but keeps a plain refusal for a prompt that is too long', async () => {
    const first = gate();
    server.worker.say({ text: 'A', hold: first.opened });
    await open();
    const tooLong = server.refusal({ session_id, messages: [user('a'.repeat(5000))], stream: true });
    const waiting = await server.post('/v1/chat/completions', { session_id, messages: [question], stream: true });
    let text = '';
    for await (const bytes of waiting.body) {
      text += Buffer.from(bytes);
      if (text.includes(': keep-alive')) first.open();
    }
    expect(text).toMatch(/: keep-alive.*"content":"ok".*\[DONE\]/s);
    expect(await tooLong).toMatchObject({ status: 400, code: 'context_length_exceeded' });
  });

  it.each([
    ['before the first read', ''],
    ['while decoding', 'Some text'],
  ])('passes to a reset only after the clean-up of a cancel %s', async (_, text) => {
    const cleanUp = gate();
    server.worker.say({ text, hold: true, cleanUp: cleanUp.opened });
    (await open()).controller.abort();
    const reset = sessionRoute('POST', '/reset');
    await eventually(() => expect(server.worker.journal).toContain('cancel'));
    await fetch(`${server.url}/health`);
    cleanUp.open();
    await reset;
    expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing', `forget ${session_id}`]);
  });

  it('is given back by a client that leaves an unstreamed request, which stores nothing', async () => {
    server.worker.say({ text: 'A', hold: true });
    const leave = new AbortController();
    const left = server.chat({ session_id, messages: [question] }, { signal: leave.signal }).catch(() => {});
    await eventually(() => expect(server.worker.requests).toHaveLength(1));
    leave.abort();
    await left;
    await turn('ok', [question, assistant('A'), question]);
    expect(spliced()).toEqual([]);
  });

  it('is given back by a refusal', async () => {
    await expect(turn({ refusal: { message: 'No.' } }, [question])).rejects.toThrow('No.');
    expect((await turn('A', [question])).content).toBe('A');
  });
});
