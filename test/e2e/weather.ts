/** A real model that is left to choose: it calls a tool, reads the result and answers. */
import { expect } from 'vitest';
import { eventually, type Server, weatherTool } from '../support/server/serve.js';
import { agents } from '../support/server/tool-loops.js';

/** Returns both replies. */
export async function askForTheWeather(server: Server, api: string) {
  const earlier = server.log('llm_turn_stats').length;
  const agent = agents[api](server, true, weatherTool);
  agent.ask('What is the weather in Paris?');
  const first = await agent.step();
  expect(first.calls).toMatchObject([{ name: 'get_weather', input: { city: 'Paris' } }]);
  agent.answer([{ id: first.calls[0].id, text: '{"temperature_c": 17, "sky": "cloudy"}' }]);
  const second = await agent.step();
  expect(second).toMatchObject({ calls: [], content: expect.stringContaining('17') });
  expect(first.content + second.content).not.toMatch(/<\/?(think|tool_call)>/);

  await eventually(() => expect(server.log('llm_turn_stats')).toHaveLength(earlier + 2));
  const [cold, warm] = server.log('llm_turn_stats').slice(earlier);
  expect(warm.cached_tokens).toBeGreaterThanOrEqual(cold.prompt_tokens + cold.completion_tokens - 1);
  return [first, second];
}
