import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { checkStream, parseFrames } from '../support/response-stream.js';
import { book, type Responses, responsesOf } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';
import { recipientTemplate } from '../support/server/templates.js';

let server: ScriptedServer;
let api: Responses;
beforeAll(async () => {
  server = await serveScripted([], { chatTemplate: recipientTemplate });
  api = responsesOf(server);
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

/** Neither its spaces nor its two thoughts would come out of the template again. */
const thoughtful = (text: string) =>
  ` to=self<|message|>One.<|eom|><|start|>assistant to=self<|message|>Two.<|eom|><|start|>assistant to=user<|message|> ${text} `;
const asked = (text: string) => `<|eot|><|start|>user<|message|>${text}<|eot|><|start|>assistant`;
const textsOf = (items) => items.map((item) => item.content[0].text);
const failure = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.fail('it succeeded'),
    (error) => error,
  );

describe('previous_response_id', () => {
  it('resumes with the generated tokens, on each branch', async () => {
    server.worker.say(thoughtful('A'), thoughtful('B'));
    const first = await api.streamed({ input: 'one' });
    const second = await api.whole({ input: 'two', previous_response_id: first.id });
    expect(server.worker.addedBy()).toBe(asked('two'));
    await api.whole({ input: 'three', previous_response_id: second.id });
    expect(server.worker.addedBy()).toBe(asked('three'));
    expect(server.worker.last.sessionId).toBe(first.id);
    await api.whole({ input: 'other', previous_response_id: first.id });
    expect(server.worker.prompt.endsWith(`⟦${thoughtful('A')}⟧${asked('other')}`)).toBe(true);
  });

  it('carries a call to its output, but not the instructions', async () => {
    server.worker.say(' to=book<|message|><atem:invoke name="book">\n</atem:invoke>');
    const first = await api.whole({ input: 'one', tools: [book], instructions: 'Old rules' });
    const output = { type: 'function_call_output', call_id: first.output[0].call_id, output: 'Done' };
    await api.whole({ input: [output], previous_response_id: first.id });
    expect(server.worker.prompt).toMatch(/\n<\/atem:invoke>⟧<\|eot\|><\|start\|>tool book<\|message\|>Done/);
    expect(server.worker.prompt).not.toContain('Old rules');
  });

  it('outlives a deleted ancestor', async () => {
    const first = await api.whole({ input: 'one' });
    const second = await api.whole({ input: 'two', previous_response_id: first.id });
    const deleted = await fetch(`${server.url}/v1/responses/${first.id}`, { method: 'DELETE' });
    expect(await deleted.json()).toEqual({ id: first.id, object: 'response', deleted: true });
    expect(await failure(api.client.responses.retrieve(first.id))).toMatchObject({ status: 404, code: 'not_found' });
    expect(await api.refusal({ previous_response_id: first.id })).toMatchObject({
      code: 'previous_response_not_found',
    });
    await api.whole({ input: 'three', previous_response_id: second.id });
    expect(server.worker.addedBy()).toBe(asked('three'));
  });
});

describe('a client that sends its history', () => {
  it('gets the tokens of stored items back, unless it has edited them', async () => {
    server.worker.say(thoughtful('A'));
    const { output } = await api.whole({ input: 'one' });
    await api.whole({ input: [user('one'), ...output, user('two')] });
    expect(server.worker.addedBy()).toBe(asked('two'));
    await api.whole({ input: [user('one'), ...output.map(({ id }) => ({ id })), user('two')] });
    expect(server.worker.prompt).toContain('⟦');
    await api.whole({ input: [user('one'), output[0], { ...output[1], content: 'Edited' }, user('two')] });
    expect(server.worker.prompt).toContain('One.\nTwo.<|eom|><|start|>assistant to=user<|message|>Edited');
  });

  it('stores nothing with store: false, and gets its reasoning back from the token', async () => {
    server.worker.say(thoughtful('A'));
    const { id, output } = await api.streamed({ input: 'one', store: false });
    expect(await failure(api.client.responses.retrieve(id))).toMatchObject({ status: 404 });
    expect(await api.refusal({ previous_response_id: id })).toMatchObject({ code: 'previous_response_not_found' });
    const { encrypted_content } = output[0];
    const bare = { role: 'assistant', content: 'A' };
    await api.whole({ input: [user('one'), { type: 'reasoning', encrypted_content }, bare] });
    expect(server.worker.prompt).toContain('to=self<|message|>One.\nTwo.<|eom|>');
    await api.whole({
      input: [user('one'), { type: 'reasoning', encrypted_content: `${encrypted_content}AA` }, bare],
    });
    expect(server.worker.prompt).not.toContain('to=self');
  });

  it('resumes from unstored items by their ids, or by their text under one x-affinity', async () => {
    const ask = (input: object[], affinity?: string) =>
      api.whole({ input, store: false }, { headers: { 'x-affinity': affinity } });
    server.worker.say(thoughtful('A'));
    const { output } = await ask([user('one')], 'mine');
    const bare = { role: 'assistant', content: 'A' };
    const isSpliced = async (reply: object[], affinity?: string) => {
      await ask([user('one'), ...reply, user('two')], affinity);
      return server.worker.prompt.includes(`⟦${thoughtful('A')}⟧`);
    };
    expect([await isSpliced([output[0], bare]), await isSpliced([bare], 'mine')]).toEqual([true, true]);
    expect([await isSpliced([bare], 'other'), await isSpliced([output[0], { ...bare, content: 'B' }])]).toEqual([
      false,
      false,
    ]);
    expect(await api.refusal({ input: [{ id: output[1].id }] })).toMatchObject({ status: 404 });
  });

  it('gets one prompt under x-affinity, in whatever order its schemas have their keys', async () => {
    const promptOf = async (properties: object, affinity?: string) => {
      await api.whole(
        { input: 'one', tools: [{ ...book, parameters: { properties } }] },
        { headers: { 'x-affinity': affinity } },
      );
      return server.worker.prompt;
    };
    const [forward, backward] = [
      { a: {}, b: {} },
      { b: {}, a: {} },
    ];
    expect(await promptOf(backward, 'mine')).toBe(await promptOf(forward, 'mine'));
    expect(await promptOf(backward)).not.toBe(await promptOf(forward));
  });

  it('resumes through a named session', async () => {
    const options = { headers: { 'thread-id': 'thread' } };
    server.worker.say(thoughtful('A'));
    const { output } = await api.streamed({ input: 'one', store: false }, options);
    await api.streamed({ input: [user('one'), { ...output[1], id: undefined }, user('two')], store: false }, options);
    expect(server.worker.addedBy()).toBe(asked('two'));
  });
});

describe('a stored response', () => {
  it('reads back as it was sent, with its input in pages', async () => {
    const response = await api.whole({
      input: ['a', 'b', 'c'].map((text) => ({ ...user(text), id: 'same' })),
      metadata: { k: 'v' },
    });
    expect(await api.client.responses.retrieve(response.id)).toEqual(response);
    const listed = async (query: object) => {
      const items = [];
      for await (const item of api.client.responses.inputItems.list(response.id, query)) items.push(item);
      return textsOf(items);
    };
    expect(await listed({ limit: 2 })).toEqual(['c', 'b', 'a']);
    expect(await listed({ limit: 1, order: 'asc' })).toEqual(['a', 'b', 'c']);
    expect(await failure(listed({ limit: 101 }))).toMatchObject({ status: 400, param: 'limit' });
    expect(await failure(listed({ after: 'none' }))).toMatchObject({ status: 404, param: 'after' });
    expect(await failure(api.client.responses.cancel(response.id))).toMatchObject({ status: 400 });
  });

  it('is cancelled when its client leaves', async () => {
    server.worker.say({ text: ' to=user<|message|>Half', hold: true });
    let id: string;
    for await (const event of await api.client.responses.create({ input: 'one', stream: true })) {
      id ??= event.response.id;
      if (event.type === 'response.output_text.delta') break;
    }
    await eventually(async () =>
      expect(await api.client.responses.retrieve(id)).toMatchObject({ status: 'cancelled' }),
    );
    expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing']);
  });
});

describe('a background response', () => {
  it('is queued, and can be polled', async () => {
    const { open, opened } = gate();
    server.worker.say({ text: 'Later', hold: opened });
    const { id, status } = await api.whole({ input: 'one', background: true });
    expect([status, (await api.client.responses.retrieve(id)).status]).toEqual(['queued', 'in_progress']);
    expect(await api.refusal({ previous_response_id: id })).toMatchObject({
      status: 400,
      param: 'previous_response_id',
    });
    open();
    await eventually(async () =>
      expect(await api.client.responses.retrieve(id)).toMatchObject({ status: 'completed', output_text: 'Later' }),
    );
    expect(await failure(api.client.responses.retrieve(id, { stream: true }))).toMatchObject({
      status: 400,
      param: 'stream',
    });
  });

  it('outlives its stream, replays it, and ends it on a cancel', async () => {
    server.worker.say({ text: 'Half', hold: true });
    let id: string;
    for await (const event of await api.client.responses.create({ input: 'one', stream: true, background: true })) {
      id = event.response.id;
      break;
    }
    const replay = (query: string) => fetch(`${server.url}/v1/responses/${id}?stream=true${query}`);
    const [all, rest] = await Promise.all([replay(''), replay('&starting_after=2')]);
    expect(server.worker.journal).toEqual(['generate']);
    for (const _ of [1, 2]) expect(await api.client.responses.cancel(id)).toMatchObject({ status: 'cancelled' });
    const { events, response } = checkStream(await all.text());
    expect(response).toMatchObject({ status: 'cancelled', output: [{ status: 'incomplete' }] });
    expect(parseFrames((await rest.text()).replace('data: [DONE]\n\n', ''))).toEqual(events.slice(3));
  });
});

describe('a conversation', () => {
  const itemsOf = async (id: string) => (await api.client.conversations.items.list(id, { order: 'asc' })).data;

  it('gathers the turns that end, and resumes with their tokens', async () => {
    const { id } = await api.client.conversations.create({ items: [user('zero')] });
    server.worker.say(thoughtful('A'), 'B', { text: 'C', finish: 'FAILED' });
    expect(await api.streamed({ input: 'one', conversation: id })).toMatchObject({ conversation: { id } });
    await api.whole({ input: 'two', conversation: { id } });
    expect(server.worker.addedBy()).toBe(asked('two'));
    await api.events({ input: 'fails', conversation: id });
    await api.whole({ input: 'unstored', conversation: id, store: false });
    expect(server.worker.prompt).toContain('⟦B⟧');
    expect(textsOf(await itemsOf(id))).toEqual(['zero', 'one', 'One.\nTwo.', 'A', 'two', 'B']);
  });

  it('can be read, changed and deleted', async () => {
    const { conversations } = api.client;
    const { id } = await (await server.post('/v1/conversations', '')).json();
    const updated = await conversations.update(id, { metadata: { topic: 'rooms' } });
    expect(updated).toEqual({
      id,
      object: 'conversation',
      created_at: expect.any(Number),
      metadata: { topic: 'rooms' },
    });
    expect(await conversations.retrieve(id)).toEqual(updated);
    const picture = { type: 'image_generation_call', id: 'ig_1', result: 'AAAA', revised_prompt: 'A cat' };
    const { data } = await conversations.items.create(id, { items: [user('a'), picture] });
    expect(await conversations.items.retrieve('ig_1', { conversation_id: id })).toMatchObject({
      ...picture,
      result: null,
    });
    expect(await conversations.items.delete(data[0].id, { conversation_id: id })).toEqual(updated);
    expect(await failure(conversations.items.delete(data[0].id, { conversation_id: id }))).toMatchObject({
      code: 'not_found',
    });
    expect(await itemsOf(id)).toEqual([data[1]]);
    expect(await failure(conversations.items.create(id, { items: Array(21).fill(user('a')) }))).toMatchObject({
      param: 'items',
    });
    expect(await conversations.delete(id)).toEqual({ id, object: 'conversation.deleted', deleted: true });
    expect(await failure(itemsOf(id))).toMatchObject({ status: 404, code: 'conversation_not_found' });
  });
});
