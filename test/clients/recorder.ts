import { once } from 'node:events';
import { createServer, request } from 'node:http';

/** Stands between a client and the server on loopback, and keeps every answer. */
export async function startRecorder(target: string) {
  const exchanges: { path: string; status: number; isStream: boolean; text: string }[] = [];
  const proxy = createServer((incoming, outgoing) => {
    const { url: path, method, headers } = incoming;
    const upstream = request(target + path, { method, headers }, async (reply) => {
      outgoing.writeHead(reply.statusCode, reply.headers);
      let text = '';
      for await (const chunk of reply.setEncoding('utf8')) {
        text += chunk;
        outgoing.write(chunk);
      }
      const isStream = reply.headers['content-type']?.startsWith('text/event-stream');
      exchanges.push({ path, status: reply.statusCode, isStream, text });
      outgoing.end();
    });
    incoming.pipe(upstream);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return {
    exchanges,
    url: `http://127.0.0.1:${proxy.address().port}`,
    stop: () => proxy.close().closeAllConnections(),
  };
}
