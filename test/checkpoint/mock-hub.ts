/** A hub on loopback with one repository, `acme/tiny`. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';

export interface MockHub {
  url: string;
  commit: string;
  files: Record<string, Buffer | string | object>;
  requests: Array<{ url: string; range?: string; authorization?: string }>;
  /** Answers for a file's content in the hub's place, by returning true. */
  intercept?: (path: string, bytes: Buffer, response: ServerResponse) => boolean;
  /** Refuses every request with this status and body. */
  refusal?: [number, string];
  /** The paths of the files that were asked for, in order. */
  downloads(): string[];
  close(): void;
}

const pageSize = 3;

function bytesOf(content: Buffer | string | object) {
  if (Buffer.isBuffer(content)) return content;
  return Buffer.from(typeof content === 'string' ? content : JSON.stringify(content));
}

function entryOf([path, content]: [string, Buffer | string | object]) {
  const bytes = bytesOf(content);
  const size = bytes.length;
  if (!Buffer.isBuffer(content)) {
    return { type: 'file', path, size, oid: createHash('sha1').update(`blob ${size}\0`).update(bytes).digest('hex') };
  }
  return {
    type: 'file',
    path,
    size,
    oid: '0'.repeat(40),
    lfs: { oid: createHash('sha256').update(bytes).digest('hex') },
  };
}

function answer(hub: MockHub, request: IncomingMessage, response: ServerResponse) {
  const { pathname, searchParams } = new URL(request.url ?? '', hub.url);
  const { range, authorization } = request.headers;
  hub.requests.push({ url: pathname, range, authorization });
  if (hub.refusal) return response.writeHead(hub.refusal[0]).end(hub.refusal[1]);
  if (pathname === '/api/models/acme/tiny/revision/main') return response.end(JSON.stringify({ sha: hub.commit }));
  if (pathname === `/api/models/acme/tiny/tree/${hub.commit}`) {
    const entries = [{ type: 'directory', path: 'folder', size: 0 }, ...Object.entries(hub.files).map(entryOf)];
    const end = Number(searchParams.get('cursor')) + pageSize;
    if (end < entries.length)
      response.setHeader('link', `<${hub.url}${pathname}?recursive=true&cursor=${end}>; rel="next"`);
    return response.end(JSON.stringify(entries.slice(end - pageSize, end)));
  }
  const path = decodeURIComponent(pathname.replace(`/acme/tiny/resolve/${hub.commit}/`, ''));
  if (!(path in hub.files)) return response.writeHead(404).end('Repository not found');
  const bytes = bytesOf(hub.files[path]);
  if (hub.intercept?.(path, bytes, response)) return;
  const from = Number(/\d+/.exec(range ?? '')?.[0] ?? 0);
  if (range && from >= bytes.length) return response.writeHead(416).end();
  return response.writeHead(range ? 206 : 200).end(bytes.subarray(from));
}

/** It stops when the test ends. */
export async function startMockHub(files: MockHub['files']): Promise<MockHub> {
  const server = createServer((request, response) => answer(hub, request, response)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const hub: MockHub = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    commit: 'a'.repeat(40),
    files,
    requests: [],
    downloads: () => hub.requests.flatMap(({ url }) => /\/resolve\/\w+\/(.*)/.exec(url)?.[1] ?? []),
    close: () => server.close().closeAllConnections(),
  };
  onTestFinished(hub.close);
  return hub;
}
