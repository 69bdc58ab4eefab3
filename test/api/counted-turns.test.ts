/** Agents against a template that counts turns and wants short ids, as Mistral's do. */
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, user } from '../support/server/serve.js';
import { countingTemplate } from '../support/server/templates.js';
import { agents, converse } from '../support/server/tool-loops.js';

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted([], { chatTemplate: countingTemplate });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const call = (nights: number) => `[TOOL_CALLS]book[CALL_ID]Written0${nights}[ARGS]{"nights": ${nights}}`;
const result = (nights: number) => `[TOOL_RESULTS]Written0${nights}: Booked ${nights}.`;

it.each([
  ['Chat', true, 3],
  ['Responses', false, 3],
  ['Messages', true, 3],
  ['Chat', false, 2],
  ['Messages', false, 2],
])('on %s (session: %s) each prompt extends the one before and its reply', async (api, session, splices) => {
  const { worker } = server;
  worker.say(`[THINK]Hm.\n[/THINK]${call(1)}${call(2)}`, `One more.${call(3)}`, 'Done.', 'Welcome.');
  expect(await converse(agents[api](server, session), 'Book.', 'Thanks.')).toMatchObject([
    { reasoning: 'Hm.\n', content: '', calls: [1, 2].map((nights) => ({ name: 'book', input: { nights } })) },
    { content: 'One more.', calls: [{ input: { nights: 3 } }] },
    { content: 'Done.' },
    { content: 'Welcome.' },
  ]);
  expect([1, 2, 3].map((turn) => worker.addedBy(turn))).toEqual([
    `</s>${result(1)}${result(2)}`,
    `</s>${result(3)}`,
    '</s>[INST]Thanks.[/INST]',
  ]);
  expect(worker.prompt.split('⟦').length - 1).toBe(splices);
});

it("gives a spliced call's result the model's id, also if the client has renamed and reordered them", async () => {
  const body = { tools: [bookTool], session_id: 'renaming' };
  server.worker.say(call(1) + call(2));
  const { message } = (await server.chat({ ...body, messages: [user('Book.')] })).choices[0];
  const tool_calls = message.tool_calls.map((each, at) => ({ ...each, id: `own-${at + 1}` }));
  const results = [2, 1].map((at) => ({ role: 'tool', tool_call_id: `own-${at}`, content: `Booked ${at}.` }));
  await server.chat({ ...body, messages: [user('Book.'), { ...message, tool_calls }, ...results, user('Stop.')] });
  expect(server.worker.addedBy()).toBe(`</s>${result(1)}${result(2)}[INST]Stop.[/INST]`);
});

it('gives calls ids of their own although the model repeats one', async () => {
  server.worker.say(call(1) + call(1));
  const { message } = (await server.chat({ messages: [user('Book.')], tools: [bookTool] })).choices[0];
  expect(new Set(message.tool_calls.map(({ id }) => id)).size).toBe(2);
});
