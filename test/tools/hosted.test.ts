import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { databaseBytes, hostedServers, withMcpFile } from '../support/hosted-tools.js';
import { PNG, startMcpServer } from '../support/mcp-server.mjs';
import { hermesCall, type Responses, responsesOf, typesOf } from '../support/responses.js';
import { idsOf, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';
import { channelTemplate, thinkTemplate } from '../support/server/templates.js';

const NEXT = '<|end|><|start|>assistant';

/** Each call follows reasoning that its template would not write again. `framed` is all that a result may add. */
const DIALECTS = {
  Harmony: {
    chatTemplate: channelTemplate,
    call: (name, values) =>
      `<|channel|>analysis<|message|>Use it.${NEXT}<|channel|>commentary to=functions.${name} <|constrain|>json<|message|>${JSON.stringify(values)}`,
    remark: (text) => `<|channel|>commentary<|message|>${text}${NEXT}`,
    answer: (text) => `<|channel|>final<|message|>${text}`,
    framed: (name, result) =>
      `<|call|><|start|>functions.${name} to=assistant<|channel|>commentary<|message|>${result}${NEXT}`,
  },
  Hermes: {
    chatTemplate: thinkTemplate,
    call: (name, values) => `<think>Use it.</think>${hermesCall(name, values)}`,
    answer: (text) => text,
    framed: (name, result) => `<|im_end|>\n<|im_start|>tool ${name}\n${result}<|im_end|>\n<|im_start|>assistant\n`,
  },
};

const input = 'Go';
const drawing = { type: 'image_generation', size: '512x512', quality: 'high', background: null };
const imageNote = 'The image of "A cat" is done, and the user can see it. Tell them so in plain text.';

let mcp: Awaited<ReturnType<typeof startMcpServer>>;
beforeAll(async () => {
  mcp = await startMcpServer();
});
afterAll(() => mcp.stop());

describe.each(Object.entries(DIALECTS))('hosted tools on %s', (_, { chatTemplate, call, remark, answer, framed }) => {
  let server: ScriptedServer;
  let api: Responses;
  beforeAll(async () => {
    server = await withMcpFile({ servers: hostedServers(mcp.origin) }, (flags) =>
      serveScripted(flags, { chatTemplate }),
    );
    api = responsesOf(server);
  });
  afterAll(() => server.stop());
  beforeEach(() => {
    server.worker.clear();
    mcp.clear();
  });

  it("make an image with the caller's size and quality", async () => {
    const body = { input, tools: [drawing], tool_choice: { type: 'image_generation' }, user: 'ann' };
    const response = await api.both(
      body,
      call('render', { prompt: 'A cat', size: '64x64', quality: 'low' }),
      answer('Here.'),
    );
    expect(response.output).toMatchObject([
      { type: 'reasoning' },
      {},
      { phase: 'final_answer', content: [{ text: 'Here.' }] },
    ]);
    expect(response.output[1]).toEqual({
      type: 'image_generation_call',
      id: expect.stringMatching(/^ig_/),
      status: 'completed',
      result: PNG,
      revised_prompt: 'A cat',
      size: '512x512',
      quality: 'high',
    });
    const sent = { name: 'render', values: { prompt: 'A cat', size: '512x512', quality: 'high', user: 'ann' } };
    expect(mcp.calls).toEqual([sent, sent]);
    const [first, second] = server.worker.requests;
    expect([first.grammar !== '', second.grammar !== '']).toEqual([true, false]);
    expect(response.usage.input_tokens).toBe(idsOf(first).length + idsOf(second).length);
    expect(server.worker.addedBy(1)).toBe(framed('render', imageNote));
  });

  it('stream its status and partial images, and no arguments', async () => {
    server.worker.say(call('render', { prompt: 'A cat' }), answer('Here.'));
    const { events } = await api.events({ input, tools: [drawing] });
    const own = events.filter((event) => event.output_index === 1);
    const inner = ['in_progress', 'generating', 'partial_image', 'partial_image', 'completed'];
    expect(own.map(({ type }) => type.replace('response.', ''))).toEqual([
      'output_item.added',
      ...inner.map((name) => `image_generation_call.${name}`),
      'output_item.done',
    ]);
    expect([own[0].item.result, own[3].partial_image_b64, own.at(-1).item.result]).toEqual([
      null,
      PNG.slice(0, 44),
      PNG,
    ]);
  });

  it('keep the image out of storage and out of every prompt', async () => {
    const { id: conversation } = await api.client.conversations.create({});
    server.worker.say(call('render', { prompt: 'A cat' }), answer('Here.'), answer('ok'), answer('ok'));
    const { id, output } = await api.streamed({ input, tools: [drawing], conversation });
    const stored = { ...output[1], result: null };
    expect((await api.client.responses.retrieve(id)).output[1]).toEqual(stored);
    expect((await api.client.conversations.items.list(conversation)).data[1]).toEqual(stored);
    await api.whole({ input: 'More', tools: [drawing], previous_response_id: id });
    expect(server.worker.addedBy()).toMatch(/^[^A]*More[^A]*$/);
    const chained = server.worker.prompt;
    await api.whole({ input: [user(input), ...output, user('More')], tools: [drawing] });
    expect(server.worker.prompt).toBe(chained);
    await api.whole({ input: [user(input), { ...output[1], id: 'ig_foreign' }], tools: [drawing] });
    expect(server.worker.prompt).toContain(imageNote);

    expect(JSON.stringify(server.worker.requests)).not.toContain(PNG.slice(0, 40));
    expect(databaseBytes(server)).toContain('A cat');
    expect(databaseBytes(server)).not.toContain(PNG.slice(0, 40));
  });

  it('hold the image of a background response for its pollers', async () => {
    server.worker.say(call('render', { prompt: 'A cat' }), answer('Here.'));
    const { id } = await api.whole({ input, tools: [drawing], background: true });
    await eventually(async () =>
      expect(await api.client.responses.retrieve(id)).toMatchObject({
        status: 'completed',
        output: [{}, { result: PNG }, {}],
      }),
    );
  });

  it('search and run code, and each pass adds only a result and its framing', async () => {
    const tools = [
      { type: 'web_search_preview_2025_03_11' },
      { type: 'code_interpreter', container: { type: 'auto' } },
      { type: 'file_search' },
    ];
    const include = ['web_search_call.action.sources', 'code_interpreter_call.outputs', 'file_search_call.results'];
    const scripts = [
      call('search', { query: 'Oslo' }),
      call('run', { code: '6*7' }),
      call('find', { query: 'a' }),
      answer('Done.'),
    ];
    const callsOf = ({ output }) =>
      output.filter((item) => item.type.endsWith('_call')).map(({ id, type, status, ...rest }) => rest);
    expect(callsOf(await api.both({ input, tools, include }, ...scripts))).toEqual([
      { action: { type: 'search', query: 'Oslo', sources: [{ type: 'url', url: 'https://example.org/oslo' }] } },
      {
        container_id: 'box',
        code: '6*7',
        outputs: [
          { type: 'logs', logs: '42' },
          { type: 'image', url: `data:image/png;base64,${PNG}` },
        ],
      },
      { queries: ['a'], results: [{ file_id: 'f1', filename: 'a.txt', text: 'Found.', score: 0.5, attributes: null }] },
    ]);
    expect([1, 2, 3].map((pass) => server.worker.addedBy(pass))).toEqual([
      framed('search', 'Oslo is rainy.'),
      framed('run', '{"openai_response":{"container_id":"box","stdout":"42","image_url":"[binary data left out]"}}'),
      framed(
        'find',
        '{"results":[{"file_id":"f1","filename":"a.txt","text":"Found.","score":0.5},{"text":"No file."}]}',
      ),
    ]);
    expect(databaseBytes(server)).not.toContain(PNG.slice(0, 40));
    server.worker.say(...scripts);
    expect(callsOf(await api.whole({ input, tools }))).toEqual([
      { action: { type: 'search', query: 'Oslo' } },
      { container_id: 'box', code: '6*7', outputs: null },
      { queries: ['a'], results: null },
    ]);
  });

  it.each([
    ['complain', 'completed', 'Error: Not with that.'],
    ['nothing', 'failed', 'Error: The tool returned no image. Sorry.'],
  ])('tell the model of a tool that answers with %s', async (prompt, status, result) => {
    const response = await api.both({ input, tools: [drawing] }, call('render', { prompt }), answer('Alas.'));
    expect(response).toMatchObject({
      status: 'completed',
      output: [{}, { status, result: null }, { type: 'message' }],
    });
    expect(server.worker.addedBy(1)).toBe(framed('render', result));
  });

  it('are offered only when declared, and not run when cut off', async () => {
    const cut = { text: call('render', { prompt: 'A cat' }).replace(/cat.*/, ''), finish: 'LENGTH' };
    const response = await api.both({ input, tools: [drawing] }, cut);
    expect(response).toMatchObject({ status: 'incomplete', output: [{}, { status: 'incomplete', result: null }] });
    expect(server.worker.prompt.match(/Runs \w+/g)).toEqual(['Runs render']);
    expect(mcp.calls).toEqual([]);
  });

  if (remark) {
    it('keep commentary and the answer apart, and say which is which from the start', async () => {
      server.worker.say(remark('Drawing.') + call('render', { prompt: 'A cat' }), remark('Almost.') + answer('Here.'));
      const { events, response } = await api.events({ input, tools: [drawing] });
      expect(typesOf(response)).toEqual(['message', 'reasoning', 'image_generation_call', 'message', 'message']);
      const added = events.filter(({ type, item }) => type.endsWith('item.added') && item.type === 'message');
      expect(added.map(({ item }) => item.phase)).toEqual(['commentary', 'commentary', 'final_answer']);
      await api.whole({ input: 'More', tools: [drawing], previous_response_id: response.id });
      expect(server.worker.addedBy()).toBe(`<|end|><|start|>user<|message|>More${NEXT}`);
    });
  }
});
