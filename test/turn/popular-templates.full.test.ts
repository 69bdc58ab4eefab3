/** Sessions with the templates that popular files embed, through the server and a scripted worker. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { furtherTemplates, peerFolder } from '../support/peer.js';
import { serveScripted } from '../support/server/scripted-worker.js';
import { user } from '../support/server/serve.js';
import { result, system } from './prompts.js';

const peer = peerFolder("the sessions with llama.cpp's templates");
const folders = [
  peer && join(peer, 'source/models/templates'),
  furtherTemplates('the sessions with further templates'),
];

const properties = { city: { type: 'string' }, unit: { type: ['string', 'null'], enum: ['c', null], default: null } };
const tools = [{ type: 'function', function: { name: 'get_weather', parameters: { type: 'object', properties } } }];

const harmony = [
  '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city":"Oslo"}',
  '<|channel|>commentary to=get_weather<|message|>{"city":"Oslo"}',
  '<|channel|>analysis to=container.exec<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>Cold.',
];
const xml = '<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>';
const json = '{"name": "get_weather", "arguments": {"city":"Oslo"}}';
const untagged = [json, `\`\`\`json\n${json}\n\`\`\``, 'Cold.'];

it.for([
  ['qwen3-coder-lmstudio', [xml, xml, 'Cold.'], 'system\nBe brief.', true],
  ['gpt-oss-unsloth', harmony, '# Instructions\n\nBe brief.', true],
  ['gpt-oss-launch', harmony, '# Instructions\n\nBe brief.', true],
  ['openai-gpt-oss-120b', harmony, '# Instructions\n\nBe brief.', true],
  ['Qwen-Qwen2.5-7B-Instruct', untagged, 'system\nBe brief.', true],
  // This template ends the last result without the newline that it gives the others.
  ['NousResearch-Hermes-3-Llama-3.1-8B-tool_use', untagged, 'system\nBe brief.<|im_end|>', false],
])('%s', async ([name, replies, systemTurn, staysWarm], { skip, onTestFinished }) => {
  const path = folders
    .map((folder) => folder && join(folder, `${name}.jinja`))
    .find((each) => each && existsSync(each));
  if (!path) return skip(`no folder has ${name}.jinja`);
  const server = await serveScripted([], { chatTemplate: readFileSync(path, 'utf8'), maxContext: 100_000 });
  onTestFinished(() => server.stop());
  expect(server.stdout.join(' ').includes('would not stay warm')).toBe(!staysWarm);

  const messages: object[] = [system('Be brief.'), user('Weather?')];
  server.worker.say(...replies, replies[2]);
  for (let turn = 0; turn <= 4; turn++) {
    const { message } = (await server.chat({ messages, tools, session_id: 'one' })).choices[0];
    expect(server.worker.prompt).toContain(systemTurn);
    expect(server.worker.prompt.split('⟦').length - 1).toBe(turn);
    if (turn > 0 && staysWarm) server.worker.addedBy();
    if (turn < 2) expect(message.tool_calls[0].function).toEqual({ name: 'get_weather', arguments: '{"city":"Oslo"}' });
    else if (turn < 4) expect(message.content).toBe('Cold.');
    messages.push(message, turn < 2 ? result(message.tool_calls[0].id, '3') : user('And now?'));
  }
});
