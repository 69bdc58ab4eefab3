// A real MCP server with fixed results, on the official SDK. Tests import it for HTTP, and run it as a program for stdio.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { fileURLToPath } from 'node:url';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';

export const program = fileURLToPath(import.meta.url);

/** One grey pixel. */
export const PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==';

const text = (value) => ({
  content: [{ type: 'text', text: typeof value === 'string' ? value : JSON.stringify(value) }],
});

/** Each tool has one string parameter. */
const TOOLS = {
  render: ['prompt', ({ prompt }) => text({ result: PNG, revised_prompt: prompt })],
  search: [
    'query',
    () => ({ ...text('Oslo is rainy.'), structuredContent: { results: [{ url: 'https://example.org/oslo' }] } }),
  ],
  run: [
    'code',
    () => text({ openai_response: { container_id: 'box', stdout: '42', image_url: `data:image/png;base64,${PNG}` } }),
  ],
  find: [
    'query',
    () => text({ results: [{ file_id: 'f1', filename: 'a.txt', text: 'Found.', score: 0.5 }, { text: 'No file.' }] }),
  ],
  echo: ['text', (values) => text(`${process.env.ECHO_PREFIX ?? 'Echo'}: ${values.text}`)],
  snap: ['text', () => ({ content: [{ type: 'image', data: PNG, mimeType: 'image/png' }] })],
};

/** These values of a tool's parameter make it misbehave. */
const TROUBLES = {
  complain: (extra) => ({ ...text(`Not with ${extra.requestInfo?.headers.authorization ?? 'that'}.`), isError: true }),
  nothing: () => text('Sorry.'),
  hang: (extra, log) => once(extra.signal, 'abort').then(() => log.cancelled.push(extra.requestId) && text('')),
  exit: () => process.exit(1),
};

function mcpServer(log) {
  const server = new Server({ name: 'fixed', version: '1' }, { capabilities: { tools: {} } });
  const listed = Object.entries(TOOLS).map(([name, [parameter]]) => ({
    name,
    description: `Runs ${name}.`,
    inputSchema: {
      type: 'object',
      properties: { [parameter]: { type: 'string', maxLength: 60 } },
      required: [parameter],
    },
    annotations: { readOnlyHint: name === 'echo' },
  }));
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) =>
    params?.cursor ? { tools: listed.slice(3) } : { tools: listed.slice(0, 3), nextCursor: 'rest' },
  );
  server.setRequestHandler(CallToolRequestSchema, async ({ params }, extra) => {
    const { name, arguments: values, _meta: { progressToken } = {} } = params;
    log.calls.push({ name, values });
    const [parameter, answer] = TOOLS[name];
    if (Object.hasOwn(TROUBLES, values[parameter])) return TROUBLES[values[parameter]](extra, log);
    for (const progress of progressToken === undefined ? [] : [1, 2]) {
      const _meta = { partial_image_b64: PNG.slice(0, 40 + 4 * progress) };
      await extra.sendNotification({ method: 'notifications/progress', params: { progressToken, progress, _meta } });
    }
    return answer(values);
  });
  return server;
}

/** Streamable HTTP at /mcp, and SSE at /sse. Where `intercept` returns anything, it has answered in the server's place. */
export async function startMcpServer(port = 0) {
  const sessions = new Map();
  const state = { calls: [], cancelled: [], requests: [], intercept: undefined };
  const http = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://localhost');
    const sent = Buffer.concat(await request.toArray()).toString();
    const body = sent ? JSON.parse(sent) : undefined;
    state.requests.push({ method: request.method, pathname, headers: request.headers, sent });
    if (state.intercept?.(body, response, pathname)) return;
    const session = sessions.get(searchParams.get('sessionId') ?? request.headers['mcp-session-id']);
    if (pathname === '/sse' && request.method === 'GET') {
      const transport = new SSEServerTransport('/messages', response);
      sessions.set(transport.sessionId, transport);
      await mcpServer(state).connect(transport);
    } else if (pathname === '/messages' && session) await session.handlePostMessage(request, response, body);
    else if (pathname === '/mcp' && session) await session.handleRequest(request, response, body);
    else if (pathname === '/mcp' && body?.method === 'initialize') {
      const onsessioninitialized = (id) => sessions.set(id, transport);
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
      await mcpServer(state).connect(transport);
      await transport.handleRequest(request, response, body);
    } else response.writeHead(404).end();
  });
  await once(http.listen(port, '127.0.0.1'), 'listening');
  return Object.assign(state, {
    port: http.address().port,
    origin: `http://127.0.0.1:${http.address().port}`,
    forgetSessions: () => sessions.clear(),
    clear() {
      for (const list of [state.calls, state.cancelled, state.requests]) list.length = 0;
      state.intercept = undefined;
    },
    stop() {
      http.closeAllConnections();
      return new Promise((resolve) => http.close(resolve));
    },
  });
}

if (process.argv[1] === program) {
  await mcpServer({ calls: [], cancelled: [] }).connect(new StdioServerTransport());
  if (process.env.SHOWS_INPUT) process.stdin.pipe(process.stderr);
}
