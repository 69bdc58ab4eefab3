/** An OpenAI server that notes its starts and requests in a journal. `node mock-server.mjs PORT JOURNAL [FAULT]` */
import { appendFileSync, existsSync, mkdirSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const [port, journal, fault] = process.argv.slice(2);
const note = (entry) => appendFileSync(journal, `${JSON.stringify(entry)}\n`);
const state = process.env.XDG_STATE_HOME;
note({ event: 'start', state, hasState: existsSync(state) });
mkdirSync(state, { recursive: true });

createServer(async (request, response) => {
  if (request.url === '/v1/models') {
    return response.setHeader('content-type', 'application/json').end('{"data": [{"id": "mock"}]}');
  }
  const body = await json(request);
  note({ event: 'request', body });
  const send = (chunk) => response.write(`data: ${JSON.stringify({ choices: [], ...chunk })}\n\n`);
  send({ choices: [{ delta: { role: 'assistant', content: '' } }] });
  await sleep(20);
  send({ choices: [{ delta: { content: 'word'.repeat(body.max_tokens) } }] });
  // The reply that is to be cancelled never ends by itself.
  if (body.max_tokens === 400) return response.on('close', () => note({ event: 'hang-up' }));
  const completion_tokens = fault === 'short' ? 1 : body.max_tokens;
  send({ usage: { prompt_tokens: 100, completion_tokens, prompt_tokens_details: { cached_tokens: 70 } } });
  response.end('data: [DONE]\n\n');
}).listen(Number(port), '127.0.0.1');
