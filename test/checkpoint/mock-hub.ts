/** A hub on loopback with one repository, `acme/tiny`. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { pipeline, Readable } from 'node:stream';
import { onTestFinished } from 'vitest';

/** A file that is only ever held in part: zeros follow its start. */
export class HugeFile {
  constructor(
    readonly start: Buffer,
    readonly size: number,
  ) {}
}

export interface MockHub {
  url: string;
  commit: string;
  /** The name that leads to the commit. */
  revision: string;
  /** Without this token, checksums are hidden and files are refused. A mirror may not say that the model is gated. */
  gate?: { token: string; isAnnounced: boolean };
  /** Of the content of files. */
  sentBytes: number;
  ignoresRanges?: boolean;
  /** Answers any request in the hub's place, by returning true. */
  fault?: (path: string, response: ServerResponse) => boolean;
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
  if (content instanceof HugeFile)
    return { type: 'file', path, size: content.size, lfs: { oid: createHash('sha256').update(path).digest('hex') } };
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

function* piecesOf(hub: MockHub, start: Buffer, from: number, to: number) {
  for (let at = from; at < to; at += 1 << 16) {
    const length = Math.min(1 << 16, to - at);
    hub.sentBytes += length;
    yield Buffer.concat([start.subarray(at, at + length)], length);
  }
}

function answer(hub: MockHub, request: IncomingMessage, response: ServerResponse) {
  const { pathname, searchParams } = new URL(request.url ?? '', hub.url);
  const { range, authorization } = request.headers;
  hub.requests.push({ url: pathname, range, authorization });
  if (hub.refusal) return response.writeHead(hub.refusal[0]).end(hub.refusal[1]);
  if (hub.fault?.(pathname, response)) return;
  const isShut = hub.gate && authorization !== `Bearer ${hub.gate.token}`;
  if (pathname === `/api/models/acme/tiny/revision/${encodeURIComponent(hub.revision)}`) {
    return response.end(JSON.stringify({ sha: hub.commit, gated: hub.gate?.isAnnounced ? 'manual' : false }));
  }
  if (pathname === `/api/models/acme/tiny/tree/${hub.commit}`) {
    const entries = [{ type: 'directory', path: 'folder', size: 0 }, ...Object.entries(hub.files).map(entryOf)];
    for (const entry of entries) if (isShut && entry.lfs) entry.lfs.oid = '*'.repeat(64);
    const end = Number(searchParams.get('cursor')) + pageSize;
    if (end < entries.length)
      response.setHeader('link', `<${hub.url}${pathname}?recursive=true&cursor=${end}>; rel="next"`);
    return response.end(JSON.stringify(entries.slice(end - pageSize, end)));
  }
  const path = decodeURIComponent(pathname.replace(`/acme/tiny/resolve/${hub.commit}/`, ''));
  if (!(path in hub.files)) return response.writeHead(404).end('Repository not found');
  if (isShut) return response.writeHead(401, { 'x-error-code': 'GatedRepo' }).end('Access is restricted.');
  const content = hub.files[path];
  const bytes = content instanceof HugeFile ? content.start : bytesOf(content);
  const size = content instanceof HugeFile ? content.size : bytes.length;
  if (hub.intercept?.(path, bytes, response)) return;
  const [isPart, from = 0, last] = /(\d+)-(\d+)?/.exec(hub.ignoresRanges ? '' : (range ?? '')) ?? [];
  if (isPart && Number(from) >= size) return response.writeHead(416).end();
  const pieces = piecesOf(hub, bytes, Number(from), Math.min(Number(last ?? size) + 1, size));
  return pipeline(Readable.from(pieces), response.writeHead(isPart ? 206 : 200), () => {});
}

/** It stops when the test ends. */
export async function startMockHub(files: MockHub['files']): Promise<MockHub> {
  const server = createServer((request, response) => answer(hub, request, response)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const hub: MockHub = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    commit: 'a'.repeat(40),
    revision: 'main',
    sentBytes: 0,
    files,
    requests: [],
    downloads: () => hub.requests.flatMap(({ url }) => /\/resolve\/\w+\/(.*)/.exec(url)?.[1] ?? []),
    close: () => server.close().closeAllConnections(),
  };
  onTestFinished(hub.close);
  return hub;
}
