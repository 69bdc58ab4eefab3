import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { user } from '../support/server/serve.js';
import { thinkTemplate } from '../support/server/templates.js';

const messages = [user('Hi')];
const chatTemplate = `{% if mood == 'bad' %}{{ raise_exception('no such mood') }}{% endif %}[{{ mood }} {{ enable_thinking }}]${thinkTemplate}`;

describe('the flags for defaults', () => {
  let server: ScriptedServer;
  beforeAll(async () => {
    const flags =
      '--temperature 0.25 --top-k 0 --min-p 0.125 --repetition-penalty 1.5 --frequency-penalty -0.5 ' +
      '--presence-penalty 0.75 --max-tokens 1k --chat-template-kwargs {"mood":"calm","enable_thinking":false}';
    const samplingDefaults = { temperature: 1, topP: 0.6, topK: 64 };
    server = await serveScripted(flags.split(' '), { samplingDefaults, chatTemplate });
  });
  afterAll(() => server.stop());

  const inForce = {
    temperature: 0.25,
    topP: Math.fround(0.6),
    topK: 0,
    minP: 0.125,
    repetitionPenalty: 1.5,
    frequencyPenalty: -0.5,
    presencePenalty: 0.75,
  };

  it.each([
    ['chat/completions', { messages }],
    ['completions', { prompt: 'Hi', max_tokens: 5000 }],
    ['responses', { input: 'Hi' }],
    ['messages', { model: 'org/model', messages, max_tokens: 32_000 }],
  ])("win over the model's in /v1/%s", async (route, body) => {
    expect((await server.post(`/v1/${route}`, body)).status).toBe(200);
    expect(server.worker.last).toMatchObject({ sampling: inForce, maxTokens: 1024 });
  });

  it("give way to a request's values, zeros among them", async () => {
    await server.chat({ messages, temperature: 0, presence_penalty: 0, top_k: 5, min_p: null, max_tokens: 7 });
    const sampling = { ...inForce, temperature: 0, presencePenalty: 0, topK: 5 };
    expect(server.worker.last).toMatchObject({ sampling, maxTokens: 7 });
  });

  it.each([
    [{}, '[calm false]'],
    [{ reasoning_effort: 'high' }, '[calm true]'],
    [{ chat_template_kwargs: { mood: 'glad' } }, '[glad false]'],
  ])('give the template its variables under %j', async (fields, start) => {
    await server.chat({ messages, ...fields });
    expect(server.worker.prompt.toLowerCase()).toContain(start);
  });

  it('count in the length of a prompt', async () => {
    const counted = await (await server.post('/v1/messages/count_tokens', { model: 'org/model', messages })).json();
    expect(counted.input_tokens).toBe((await server.chat({ messages })).usage.prompt_tokens);
  });

  it('are shown in the summary and in a response', async () => {
    expect(server.stdout).toContain(
      'Sampling temperature 0.25, top-p 0.6, min-p 0.125, repetition penalty 1.5, frequency penalty -0.5, ' +
        'presence penalty 0.75; up to 1024 tokens a reply',
    );
    expect(server.stdout.join('\n')).toMatch(/^Chat .*variables.*calm/m);
    expect(server.stdout.join('\n')).not.toContain('fails with');
    const response = await (await server.post('/v1/responses', { input: 'Hi' })).json();
    expect(response).toMatchObject({ temperature: 0.25, top_p: 0.6, presence_penalty: 0.75, frequency_penalty: -0.5 });
  });
});

it('variables that the template refuses are reported at start-up', async () => {
  const server = await serveScripted(['--chat-template-kwargs', '{"mood":"bad"}'], { chatTemplate });
  await server.stop();
  expect(server.stdout.join('\n')).toMatch(/fails with --chat-template-kwargs: .*no such mood/);
});

it('--no-think cannot be contradicted', async () => {
  const starting = serveScripted(['--no-think', '--chat-template-kwargs', '{"enable_thinking":true}']);
  await expect(starting).rejects.toThrow('--no-think contradicts');
});
