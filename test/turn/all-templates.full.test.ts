/** Holds every template of llama.cpp, and those in the folder REKINDLE_TEMPLATES, to Jinja2. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { pickDialect } from '../../src/dialects/index.js';
import { jsonAt, readValidJson } from '../../src/turn/json.js';
import { ChatTemplate } from '../../src/turn/template/chat-template.js';
import { furtherTemplates, peerFolder, runOracle } from '../support/peer.js';
import { user } from '../support/server/serve.js';
import { jinjaCases } from './jinja-cases.js';
import { assistant, promptDate, promptsOf, system } from './prompts.js';

const peer = peerFolder('the comparison of all templates with Jinja2');
const further = furtherTemplates('the comparison of further templates with Jinja2');

const folders = peer ? [join(peer, 'source/models/templates'), ...(further ? [further] : [])] : [];
const templates = folders.flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => name.endsWith('.jinja'))
    .map((name) => ({ name, source: readFileSync(join(folder, name), 'utf8') })),
);

const tool = (name: string, properties: object, required: string[] = []) => ({
  type: 'function',
  function: { name, description: `Runs "${name}" <é>.`, parameters: { type: 'object', properties, required } },
});
const described = (schema: object) => ({ description: "It's needed.", ...schema });
const simple = [
  tool('tool_book', { room: described({ type: 'string' }), nights: described({ type: 'integer' }) }, ['room']),
  tool('tool_list', {}),
];
const guest = { type: 'object', properties: { name: { type: 'string' }, adult: { type: 'boolean' } } };
const schemas = {
  'nested types': {
    view: described({ type: 'string', enum: ['sea', 'yard'], default: 'sea' }),
    rate: described({ type: 'number', minimum: 0, default: 2.5 }),
    tags: described({ type: 'array', items: { type: 'string' } }),
    guests: described({ type: 'array', items: { ...guest, required: ['name'] } }),
    payer: described({ ...guest, additionalProperties: false }),
  },
  'a list of types': { note: described({ type: ['string', 'null'] }) },
  'a choice of types': {
    note: described({ anyOf: [{ type: 'string' }, { type: 'null' }], default: null }),
    size: described({ oneOf: [{ type: 'string' }, { type: 'integer' }], default: 2 }),
  },
  'no description': { path: { type: 'string' } },
  'an enum with default null': { unit: described({ type: 'string', enum: ['c', 'f'], default: null }) },
  'open containers': { rows: described({ type: 'array' }), extra: described({ type: 'object' }) },
};

const call = (id: string, args: object) => ({
  id,
  type: 'function',
  function: { name: 'tool_book', arguments: JSON.stringify(args) },
});
const answer = (id: string, content: string) => ({ role: 'tool', tool_call_id: id, name: 'tool_book', content });
const opening = [system('text_system'), user('text_user')];
const loop = [
  ...opening,
  assistant('', { tool_calls: [call('callid001', { room: 'text_room "é"\n', nights: 2 })] }),
  answer('callid001', 'text_result'),
];
const typed = { room: 'text_other', late: true, note: null, guests: [{ name: 'Ö', age: 2.5 }], tags: [] };
const twoCalls = [
  ...loop,
  assistant('', { tool_calls: [call('callid002', typed)] }),
  answer('callid002', '{"text_second": true}'),
  assistant('text_answer'),
  user('text_thanks'),
];
const parallel = [
  ...opening,
  assistant('', { tool_calls: [call('callid001', { room: 'text_a' }), call('callid002', { room: 'text_b' })] }),
  answer('callid001', 'text_c'),
  answer('callid002', 'text_d'),
];
const reasoned = twoCalls.map((each) => (each.role === 'assistant' ? { ...each, reasoning_content: 'Hm.' } : each));
// Some templates look through all messages for each one, and the interpreter leaves out passes of such loops.
const long = [
  ...reasoned,
  ...[parallel, reasoned, reasoned, loop].flatMap((messages) => messages.slice(opening.length)),
];
const requests = Object.entries({
  'one message': { messages: [user('text_user')] },
  'a dialogue': { messages: [...opening, assistant(' text_answer\n'), user('text_thanks')] },
  tools: { messages: [user('text_user')], tools: simple },
  'tools and a system message': { messages: opening, tools: simple },
  'an open call': { messages: loop, tools: simple },
  'two calls': { messages: twoCalls, tools: simple },
  'parallel calls': { messages: parallel, tools: simple },
  reasoning: { messages: reasoned, tools: simple, chat_template_kwargs: { enable_thinking: true } },
  'a long loop': { messages: long, tools: simple },
  'no thinking': { messages: loop, tools: simple, chat_template_kwargs: { enable_thinking: false } },
  ...Object.fromEntries(
    Object.entries(schemas).map(([kind, each]) => [kind, { messages: opening, tools: [tool('tool_book', each)] }]),
  ),
}).map(([kind, request]) => ({ kind, request, json: JSON.stringify(request) }));

const wordsOf = (text: string) => [...new Set(text.match(/(?:text|tool)_(?!call|choice)[a-z]+/g))];

/** The request as it is, with none of the server's shaping. */
function renderPlainly(template: ChatTemplate, json: string): string {
  const request = readValidJson(json);
  const messages = jsonAt(request, 'messages');
  for (const each of messages.flatMap((message) => message.get('tool_calls') ?? [])) {
    each.get('function').set('arguments', readValidJson(jsonAt(each, 'function', 'arguments')));
  }
  return template.render({
    messages: messages.map((fields) => ({ fields })),
    tools: jsonAt(request, 'tools'),
    variables: jsonAt(request, 'chat_template_kwargs'),
    generationPrompt: true,
    date: promptDate,
  });
}

it.skipIf(!peer)("the quick tests' small templates expect what Jinja2 writes", async () => {
  const job = { templates: jinjaCases.map(([source]) => source), requests: ['{"messages": []}'] };
  const rendered = JSON.parse(await runOracle(peer, 'render_jinja.py', [], JSON.stringify(job)));
  expect(jinjaCases.map(([source], at) => [source, rendered[at][0]])).toEqual(jinjaCases);
});

describe.skipIf(!peer)('all templates', () => {
  let rendered: (string | null)[][];
  beforeAll(async () => {
    const job = { templates: templates.map(({ source }) => source), requests: requests.map(({ json }) => json) };
    rendered = JSON.parse(await runOracle(peer, 'render_jinja.py', [], JSON.stringify(job)));
  }, 60_000);

  describe.each(templates.map(({ name, source }, at) => [name, source, at]))('%s', (name, source, at) => {
    const cases = () => requests.map((each, place) => ({ ...each, expected: rendered[at][place] }));
    let built: ReturnType<typeof promptsOf>;
    const prompts = () => {
      built ??= promptsOf(source, [...new Set(source.match(/<\|[\w"]+\|?>|<\w+\|>|\[\/?[A-Z_]+]/g))]);
      return built;
    };
    const notes = () => prompts().notes().join();

    it('the interpreter writes what Jinja2 writes', () => {
      const template = new ChatTemplate(source, { bos: '<s>', eos: '</s>', control: [] });
      for (const { kind, json, expected } of cases()) {
        if (expected !== null) expect(renderPlainly(template, json), kind).toBe(expected);
      }
    });

    it("the server's prompt is Jinja2's, wherever that shows the whole request", () => {
      const build = prompts();
      const dialect = pickDialect(build.builder.dialectSource);
      for (const { kind, json, expected } of cases()) {
        if (expected === null || wordsOf(json).some((word) => !expected.includes(word))) continue;
        // The dialect moves reasoning to the template's own field, and may give each call a message of its own.
        const isLong = kind === 'a long loop';
        if (kind === 'reasoning' || ((kind === 'parallel calls' || isLong) && dialect.oneCallPerMessage)) continue;
        // Nemo's template moves the system text with every user message, so the server puts it in the first.
        if (name.includes('Mistral-Nemo') && json.includes('text_thanks')) continue;
        const { text } = build(json);
        if (isLong && text.includes('Hm.') && !expected.includes('Hm.')) continue;
        // The server adds the header that some templates leave out behind a result.
        const isOpen = JSON.parse(json).messages.at(-1).role === 'tool';
        expect(isOpen ? text.slice(0, expected.length) : text, kind).toBe(expected);
      }
    });

    it('every request renders and loses no text, unless the summary says that the template fails', () => {
      const build = prompts();
      const isSaidToFail = /template fails/.test(notes());
      for (const { kind, json, expected } of cases()) {
        if (expected === null && isSaidToFail) continue;
        const { text } = build(json);
        expect(wordsOf(text), kind).toEqual(expect.arrayContaining(wordsOf(json)));
        expect(text, kind).not.toContain('[object ');
      }
    });

    it('a session stays warm, unless the summary says that it does not', () => {
      const build = prompts();
      if (/template fails/.test(notes()))
        return expect(cases().find(({ kind }) => kind === 'two calls').expected).toBeNull();
      const hasParser = pickDialect(build.builder.dialectSource).toolParser !== 'none';
      const messages = hasParser ? twoCalls : [...opening, ...twoCalls.slice(-2)];
      const splices: Record<number, string> = {};
      let isWarm = true;
      for (let turn = 0; 2 * turn + 2 < messages.length; turn++) {
        const before = build({ messages: messages.slice(0, 2 * turn + 2), tools: simple }, splices);
        splices[turn] = before.preamble;
        const after = build({ messages: messages.slice(0, 2 * turn + 4), tools: simple }, splices);
        isWarm &&= after.text.startsWith(`${before.text}⟦${turn}⟧`);
      }
      expect(/stay warm/.test(notes())).toBe(!isWarm);
    });
  });
});
