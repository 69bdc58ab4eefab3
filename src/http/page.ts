/** Serves the web page. Its files hold no secrets, and it must load before it can ask for the key. */
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, extname, join } from 'node:path';
import type { Context, Env, Hono } from 'hono';
import { packageRoot } from '../paths.js';

const KINDS: Record<string, { folder: string; type: string }> = {
  '.html': { folder: 'web', type: 'text/html; charset=utf-8' },
  '.css': { folder: 'web', type: 'text/css; charset=utf-8' },
  '.svg': { folder: 'web', type: 'image/svg+xml' },
  '.js': { folder: 'dist/web', type: 'text/javascript; charset=utf-8' },
};

/** The page's libraries, each of which is one module for browsers: a package, and the file in it. */
const VENDOR = new Map<string, [string, string]>([
  ['markdown-it.js', ['markdown-it', 'dist/browser/markdown-it.esm.min.mjs']],
  ['highlight.js', ['@highlightjs/cdn-assets', 'es/highlight.min.js']],
  ['idb.js', ['idb', 'build/index.js']],
]);

function vendorPath(library: string, file: string): string {
  return join(dirname(createRequire(import.meta.url).resolve(`${library}/package.json`)), file);
}

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self' data:",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With these two, the browser refuses to parse any string as markup.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

async function sendFile(context: Context, name: string, path?: string): Promise<Response> {
  const kind = /^[a-z-]+\.[a-z]+$/.test(name) ? KINDS[extname(name)] : undefined;
  const text = kind && (await readFile(path ?? join(packageRoot, kind.folder, name), 'utf8').catch(() => undefined));
  if (!kind || text === undefined) return context.notFound();
  return context.body(text, 200, {
    'content-type': kind.type,
    'content-security-policy': POLICY,
    'x-content-type-options': 'nosniff',
    // A browser would otherwise look up the host of each link in a reply.
    'x-dns-prefetch-control': 'off',
    // Modules of two releases must never meet.
    'cache-control': 'no-cache',
  });
}

export function addPage<AppEnv extends Env>(app: Hono<AppEnv>): void {
  app.get('/', (context) => sendFile(context, 'index.html'));
  app.get('/page/:name', (context) => sendFile(context, context.req.param('name')));
  app.get('/page/vendor/:name', (context) => {
    const name = context.req.param('name');
    const place = VENDOR.get(name);
    return place ? sendFile(context, name, vendorPath(...place)) : context.notFound();
  });
}
