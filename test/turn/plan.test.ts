import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { pickDialect } from '../../src/dialects/index.js';
import type { Conversation } from '../../src/turn/conversation.js';
import { FileReader } from '../../src/turn/files/reader.js';
import { GrammarWriter } from '../../src/turn/grammar/writer.js';
import { ImageGate } from '../../src/turn/images/gate.js';
import { DEFAULT_LIMITS } from '../../src/turn/limits.js';
import { type ChatProfile, planChat } from '../../src/turn/plan.js';
import { PromptRenderer } from '../../src/turn/prompt/renderer.js';
import { Sessions } from '../../src/turn/sessions/sessions.js';
import { recipientTemplate } from '../support/server/templates.js';

const { signal } = new AbortController();
const setup = { template: recipientTemplate, addedTokens: [], bosToken: '', eosToken: '', think: true };
const conversation: Conversation = {
  messages: [{ role: 'user', content: 'Hi' }],
  tools: [],
  toolChoice: { mode: 'auto' },
  parallelCalls: true,
  returnReasoning: true,
  templateVariables: new Map(),
};

let chat: ChatProfile;
beforeAll(async () => {
  const renderer = new PromptRenderer(setup, 60_000);
  const { dialectSource } = await renderer.start();
  const images = new ImageGate(undefined, false, 'openai', DEFAULT_LIMITS);
  chat = {
    renderer,
    grammars: new GrammarWriter(dialectSource),
    dialect: pickDialect(dialectSource),
    images,
    files: new FileReader(DEFAULT_LIMITS),
  };
});
afterAll(() => chat.renderer.close());

it("keeps the date of a named session's first turn, until it is reset or starts anew", async () => {
  onTestFinished(() => void vi.useRealTimers());
  const sessions = new Sessions(2 ** 20);
  const [first] = conversation.messages;
  const reply = { role: 'assistant', content: 'Hello', reasoning: '', calls: [] };
  const promptOf = async (id: string, messages = [first, reply, first]) =>
    JSON.stringify((await planChat(chat, { ...conversation, messages }, sessions.transcriptOf(id), signal)).prompt);
  vi.setSystemTime(new Date(2031, 4, 17, 23));
  for (const id of ['old', 'reused']) sessions.keep(id, sessions.transcriptOf(id));
  vi.setSystemTime(new Date(2031, 4, 18, 8));
  expect(await promptOf('old')).toContain('17 May 2031');
  expect(await promptOf('new')).toContain('18 May 2031');
  expect(await promptOf('reused', [first])).toContain('18 May 2031');
  expect(await promptOf('reused')).toContain('18 May 2031');
  sessions.forget('old');
  expect(await promptOf('old')).toContain('18 May 2031');
});

it('gives a known grammar without waiting for one that is being written', async () => {
  const request = (schema: object) => ({
    tools: [],
    toolChoice: 'auto' as const,
    parallelToolCalls: true,
    preamble: '',
    responseFormat: { type: 'json_schema' as const, schema },
  });
  const [known, other] = [request({ type: 'integer' }), request({ type: 'boolean' })];
  await chat.grammars.write(known, signal);
  const finished: string[] = [];
  await Promise.all([other, known].map(async (each) => finished.push((await chat.grammars.write(each, signal)).text)));
  expect(finished).toEqual([known, other].map((each) => chat.dialect.grammar(each)));
});
