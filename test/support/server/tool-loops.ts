/** One agent's conversation on each wire API, through the official SDKs and streamed. */
import { randomUUID } from 'node:crypto';
import Anthropic from '@anthropic-ai/sdk';
import { responsesOf } from '../responses.js';
import { bookTool, type Server, user } from './serve.js';

export interface SeenReply {
  reasoning: string;
  content: string;
  calls: Array<{ id: string; name: string; input: unknown }>;
}

interface Agent {
  ask(text: string): void;
  answer(results: Array<{ id: string; text: string }>): void;
  /** Gets the next reply, and adds it to the history. */
  step(): Promise<SeenReply>;
}

const instructions = 'Be brief.';
const temperature = 0;
const headersOf = (session: boolean) => (session ? { 'x-session-affinity': randomUUID() } : {});

function chatAgent({ client }: Server, session: boolean, tool = bookTool): Agent {
  const headers = headersOf(session);
  const messages: object[] = [{ role: 'system', content: instructions }];
  return {
    ask: (text) => messages.push(user(text)),
    answer: (results) =>
      messages.push(...results.map(({ id, text }) => ({ role: 'tool', tool_call_id: id, content: text }))),
    async step() {
      const stream = client.chat.completions.stream({ messages, tools: [tool], temperature }, { headers });
      // The SDK keeps only the last delta of a field that it does not know.
      let reasoning = '';
      for await (const chunk of stream) reasoning += chunk.choices[0]?.delta.reasoning_content ?? '';
      const { content, tool_calls } = await stream.finalMessage();
      messages.push({ role: 'assistant', content, tool_calls, reasoning_content: reasoning });
      const calls = (tool_calls ?? []).map(({ id, function: call }) => ({
        id,
        name: call.name,
        input: JSON.parse(call.arguments),
      }));
      return { reasoning, content: content ?? '', calls };
    },
  };
}

/** Responses keeps its replies, so it splices with no session. */
function responsesAgent(server: Server, _: boolean, tool = bookTool): Agent {
  const tools = [{ type: 'function', ...tool.function }];
  const input: object[] = [];
  let previous: string | undefined;
  return {
    ask: (text) => input.push(user(text)),
    answer: (results) =>
      input.push(...results.map(({ id, text }) => ({ type: 'function_call_output', call_id: id, output: text }))),
    async step() {
      const body = { instructions, tools, temperature, input: input.splice(0), previous_response_id: previous };
      const { id, output } = await responsesOf(server).streamed(body);
      previous = id;
      const itemsOf = (type: string) => output.filter((item) => item.type === type);
      const textOf = (type: string) =>
        itemsOf(type)
          .flatMap((item) => item.content.map(({ text }) => text))
          .join('');
      const calls = itemsOf('function_call').map((call) => ({
        id: call.call_id,
        name: call.name,
        input: JSON.parse(call.arguments),
      }));
      return { reasoning: textOf('reasoning'), content: textOf('message'), calls };
    },
  };
}

function messagesAgent({ url }: Server, session: boolean, tool = bookTool): Agent {
  const client = new Anthropic({ baseURL: url, apiKey: 'unused', maxRetries: 0, defaultHeaders: headersOf(session) });
  const { name, description, parameters } = tool.function;
  const tools = [{ name, description, input_schema: parameters }];
  const thinking = { type: 'enabled', budget_tokens: 1024 };
  const messages: object[] = [];
  return {
    ask: (text) => messages.push(user(text)),
    answer: (results) =>
      messages.push(user(results.map(({ id, text }) => ({ type: 'tool_result', tool_use_id: id, content: text })))),
    async step() {
      const body = { model: 'any', max_tokens: 2000, system: instructions, messages, tools, thinking, temperature };
      const { content } = await client.messages.stream(body).finalMessage();
      messages.push({ role: 'assistant', content });
      const textOf = (type: string) => content.map((block) => (block.type === type ? block[type] : '')).join('');
      const calls = content
        .filter(({ type }) => type === 'tool_use')
        .map(({ id, name, input }) => ({ id, name, input }));
      return { reasoning: textOf('thinking'), content: textOf('text'), calls };
    },
  };
}

export const agents = { Chat: chatAgent, Responses: responsesAgent, Messages: messagesAgent };

/** Asks each question, and answers calls until the model makes none. A result names its call's `nights`. */
export async function converse(agent: Agent, ...questions: string[]): Promise<SeenReply[]> {
  const replies: SeenReply[] = [];
  for (const question of questions) {
    agent.ask(question);
    for (;;) {
      const reply = await agent.step();
      replies.push(reply);
      if (reply.calls.length === 0) break;
      agent.answer(reply.calls.map(({ id, input }) => ({ id, text: `Booked ${input.nights}.` })));
    }
  }
  return replies;
}
