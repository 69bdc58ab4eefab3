/** Files, and the parts and blocks that are not plain text, on every API. */
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { lines, pdf } from '../support/pdf.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { user } from '../support/server/serve.js';

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted();
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const report = pdf([lines('Sales rose.')]).toString('base64');
const broken = Buffer.from('%PDF-1.4 cut').toString('base64');
const inline = (data: string) => ({ filename: 'q.pdf', file_data: `data:application/pdf;base64,${data}` });
const reply = (content: unknown) => ({ role: 'assistant', content });
const text = (value: string) => ({ type: 'text', text: value });

const APIS = {
  'chat/completions': {
    list: 'messages',
    text,
    file: (data: string) => ({ type: 'file', file: inline(data) }),
    image: { type: 'image_url', image_url: { url: 'https://example.com/a.png' } },
    elsewhere: { type: 'file', file: { file_id: 'file-1' } },
    result: (content: object[]) => [
      { ...reply(null), tool_calls: [{ id: 'c', function: { name: 'read', arguments: '{}' } }] },
      { role: 'tool', tool_call_id: 'c', content },
    ],
  },
  responses: {
    list: 'input',
    text: (value: string) => ({ type: 'input_text', text: value }),
    file: (data: string) => ({ type: 'input_file', ...inline(data) }),
    image: { type: 'input_image', image_url: 'https://example.com/a.png' },
    elsewhere: { type: 'input_file', file_url: 'https://example.com/q.pdf' },
    result: (output: object[]) => [
      { type: 'function_call', call_id: 'c', name: 'read', arguments: '{}' },
      { type: 'function_call_output', call_id: 'c', output },
    ],
  },
  messages: {
    list: 'messages',
    text,
    file: (data: string) => ({ type: 'document', title: 'q.pdf', source: { type: 'base64', data } }),
    image: { type: 'image', source: { type: 'url', url: 'https://example.com/a.png' } },
    elsewhere: { type: 'document', source: { type: 'url', url: 'https://example.com/q.pdf' } },
    result: (content: object[]) => [
      reply([{ type: 'tool_use', id: 'c', name: 'read', input: {} }]),
      user([{ type: 'tool_result', tool_use_id: 'c', content }]),
    ],
  },
};

const post = (api: string, list: object[]) => server.post(`/v1/${api}`, { max_tokens: 9, [APIS[api].list]: list });

async function promptOf(api: string, list: object[]) {
  const response = await post(api, list);
  expect(response.status, await response.text()).toBe(200);
  return server.worker.prompt;
}

const READ = '<file name="q.pdf">\nSales rose.\n</file>';

describe.each(Object.entries(APIS))('on /v1/%s', (api, shapes) => {
  it('a PDF is read, in a message and in a result', async () => {
    const message = user([shapes.text('See'), shapes.file(report), shapes.text('Well?')]);
    expect(await promptOf(api, [message])).toContain(`user\nSee\n\n${READ}\n\nWell?<|im_end|>`);
    expect(await promptOf(api, [user('Hi'), ...shapes.result([shapes.file(report)])])).toContain(`read\n${READ}`);
  });

  it('a refused image is a note once the user goes on', async () => {
    expect((await post(api, [user([shapes.image])])).status).toBe(400);
    for (const list of [[user([shapes.image])], shapes.result([shapes.image])]) {
      expect(await promptOf(api, [...list, user('Skip it')])).toContain('image was left out');
    }
  });

  it.each([
    ['a broken file', shapes.file(broken), 'a PDF that does not open'],
    ['a file that is elsewhere', shapes.elsewhere, 'fetches and stores no files'],
    ['audio', { type: 'input_audio', input_audio: { data: 'AAAA' } }, 'cannot read it'],
    ['an unknown type', { type: 'hologram' }, 'cannot read it'],
  ])('%s is refused in the newest message, and is a note elsewhere', async (_, part, cause) => {
    const response = await post(api, [user([part])]);
    expect(response.status).toBe(400);
    expect((await response.json()).error.message).toMatch(new RegExp(`\\[0\\]\\.content\\[0\\].*${cause}`));
    const later = [[user([part]), reply('Hm.'), user('Go on')], [user([part]), user('Skip it')], shapes.result([part])];
    for (const list of later)
      expect(await promptOf(api, list)).toMatch(new RegExp(`left out here, because .*${cause}`));
  });
});

it('a stored response keeps its file', async () => {
  const { id } = await (await post('responses', [user([APIS.responses.file(report)])])).json();
  await server.client.responses.create({ previous_response_id: id, input: 'And?' });
  expect(server.worker.prompt).toContain(READ);
  expect(server.worker.addedBy()).toContain('And?');
});

describe("Anthropic's blocks", () => {
  it('a search result is read, in a message and in a result', async () => {
    const found = { type: 'search_result', source: 'wiki/tea', title: 'Tea', content: [text('Steep it.')] };
    const read = '<search_result source="wiki/tea" title="Tea">\n\nSteep it.\n\n</search_result>';
    expect(await promptOf('messages', [user([found])])).toContain(read);
    expect(await promptOf('messages', APIS.messages.result([found]))).toContain(read);
  });

  it("a document's title and context are read", async () => {
    const block = { type: 'document', title: 'Tea', context: 'Old', source: { type: 'text', data: 'Steep it.' } };
    expect(await promptOf('messages', [user([block])])).toContain('<document title="Tea" context="Old">\n\nSteep it.');
  });

  it("what Anthropic's servers ran is read, without its opaque parts", async () => {
    const content = [{ type: 'web_search_result', title: 'Tea', encrypted_content: 'SEALED' }];
    const past = reply([
      { type: 'server_tool_use', id: 's', name: 'web_search', input: { query: 'tea' } },
      { type: 'web_search_tool_result', tool_use_id: 's', content },
      { type: 'container_upload', file_id: 'f' },
      text('It is '),
      text('a leaf.'),
    ]);
    const prompt = await promptOf('messages', [user('Tea?'), past, user('More')]);
    expect(prompt).toMatch(
      /"query": ?"tea".*\n\n.*"title": ?"Tea".*\n\n\[The container_upload block .*\n\nIt is a leaf\./,
    );
    expect(prompt).not.toContain('SEALED');
  });

  it('a compaction stands for the messages before it', async () => {
    const past = reply([{ type: 'compaction', content: 'Summary' }, text('Yes.')]);
    const prompt = await promptOf('messages', [user('Old'), past, user('New')]);
    expect(prompt.match(/Old|Summary|Yes|New/g)).toEqual(['Summary', 'Yes', 'New']);
  });

  it('a system message is gone once its clear_at has come', async () => {
    const list = [user('Hi'), { role: 'system', content: 'Hurry', clear_at: 'next_user_message' }];
    expect(await promptOf('messages', list)).toContain('Hurry');
    expect(await promptOf('messages', [...list, reply('Hm.'), user('Go on')])).not.toContain('Hurry');
  });

  it('a result with the status failed is an error', async () => {
    const result = { type: 'tool_result', tool_use_id: 'c', content: 'No disk', status: 'failed' };
    expect(await promptOf('messages', [user([result])])).toContain('Error: No disk');
  });
});
