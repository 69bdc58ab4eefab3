import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { databaseBytes, hostedServers, withMcpFile } from '../support/hosted-tools.js';
import { PNG, startMcpServer } from '../support/mcp-server.mjs';
import { realModel } from '../support/real-model.js';
import { responsesOf } from '../support/responses.js';
import { eventually, type Server, serve } from '../support/server/serve.js';

const model = await realModel('HuggingFaceTB/SmolLM2-1.7B-Instruct');

describe.runIf(model)('SmolLM2-1.7B', () => {
  let mcp: Awaited<ReturnType<typeof startMcpServer>>;
  let server: Server;
  beforeAll(async () => {
    mcp = await startMcpServer();
    server = await withMcpFile({ servers: hostedServers(mcp.origin) }, (flags) => serve([model, ...flags]));
  });
  afterAll(() => Promise.all([server?.stop(), mcp.stop()]));

  it('makes a forced image, which reaches the caller and not the database', async () => {
    const response = await responsesOf(server).streamed({
      input: 'Draw a lighthouse at dusk.',
      tools: [{ type: 'image_generation', size: '512x512', quality: 'high' }],
      tool_choice: { type: 'image_generation' },
      parallel_tool_calls: false,
      temperature: 0,
      max_output_tokens: 400,
    });
    const { prompt } = mcp.calls[0].values;
    expect(mcp.calls[0]).toEqual({
      name: 'render',
      values: { prompt: expect.stringMatching(/lighthouse/i), size: '512x512', quality: 'high' },
    });
    expect(response.output[0]).toMatchObject({
      type: 'image_generation_call',
      status: 'completed',
      result: PNG,
      revised_prompt: prompt,
    });
    expect([response.status, response.output.length]).toEqual(['completed', 2]);
    expect(response.output.at(-1)).toMatchObject({ type: 'message', status: 'completed' });

    await eventually(() => expect(server.log('llm_turn_stats').length).toBeGreaterThan(1));
    const [first, second] = server.log('llm_turn_stats');
    // The token that ended the first pass was never computed.
    expect(second).toMatchObject({
      reuse_reason: 'exact_prefix',
      cached_tokens: first.prompt_tokens + first.completion_tokens - 1,
    });
    expect(databaseBytes(server)).toContain(prompt);
    expect(databaseBytes(server)).not.toContain(PNG.slice(0, 40));
  });
});
