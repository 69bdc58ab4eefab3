import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { type Context, Hono } from 'hono';
import type { Logger } from 'pino';
import { activityRoute } from '../api/activity.js';
import { JsonBody } from '../api/body.js';
import { chatRoute } from '../api/chat/route.js';
import { completionRoute } from '../api/completions/route.js';
import { rerankRoute } from '../api/embeddings/rerank.js';
import { embeddingsRoute } from '../api/embeddings/route.js';
import { toRequestError } from '../api/errors.js';
import { healthOf } from '../api/health.js';
import { withLeases } from '../api/leases.js';
import { llamaServerRoutes } from '../api/llama-server/routes.js';
import { messageRoutes } from '../api/messages/routes.js';
import { modelRoutes } from '../api/models.js';
import { ollamaRoutes } from '../api/ollama/routes.js';
import { conversationRoutes } from '../api/responses/routes/conversations.js';
import { responseRoutes } from '../api/responses/routes/responses.js';
import { sessionEventsRoute } from '../api/responses/routes/session-events.js';
import { responseSocketRoute } from '../api/responses/routes/socket.js';
import type { Backend, Call, Route } from '../api/route.js';
import { sessionRoutes } from '../api/sessions.js';
import { RequestError } from '../turn/errors.js';
import { readText, SILENT_CLIENT_MS } from './body.js';
import { errorResponse } from './errors.js';
import { type Access, type Env, entryRule, refuseForeignHost, refuseForeignOrigin, requireApiKey } from './guards.js';
import type { Meter } from './metrics/meter.js';
import { countRequests } from './metrics/requests.js';
import { addPage } from './page.js';
import { versionedPath } from './paths.js';
import { requestLog } from './refusals.js';
import { sendEvents } from './sse.js';

export interface AppOptions {
  /** Undefined while the model loads, and during shutdown. */
  backend(): Backend | undefined;
  access: Access;
  meter: Meter;
  heartbeatMs: number;
  log: Logger;
}

export type App = Hono<Env>;

const ROUTES: Route[] = [
  chatRoute,
  completionRoute,
  embeddingsRoute,
  rerankRoute,
  ...llamaServerRoutes,
  ...ollamaRoutes,
  ...modelRoutes,
  ...sessionRoutes,
  ...responseRoutes,
  responseSocketRoute,
  ...conversationRoutes,
  sessionEventsRoute,
  ...messageRoutes,
  activityRoute,
];

async function answer(route: Route, context: Context<Env>, options: AppOptions): Promise<Response> {
  const backend = options.backend();
  if (!backend) throw new RequestError(503, 'worker_unavailable', 'The server is starting up or shutting down.');
  const { limits } = backend;
  const { incoming, outgoing } = context.env;
  const left = new AbortController();
  outgoing.once('close', () => {
    if (!outgoing.writableFinished) left.abort();
  });
  // A reply may be silent for as long as it takes. The timeout is for clients that stall while they send.
  const endTimeout = (): unknown => incoming.socket.setTimeout(0);
  endTimeout();
  const call: Omit<Call, 'lease'> = {
    ...backend,
    log: requestLog(options.log, context),
    params: context.req.param(),
    header: (name) => context.req.header(name),
    query: (name) => context.req.query(name),
    body: async (whenEmpty = '') => {
      incoming.socket.setTimeout(SILENT_CLIENT_MS);
      const text = await readText(incoming, limits.bodyBytes).finally(endTimeout);
      return new JsonBody(text || whenEmpty, limits, route.tellsMissing);
    },
    signal: left.signal,
  };
  return withLeases(backend.library, left.signal, async (lease) => {
    const reply = await route.handle({ ...call, lease });
    if ('json' in reply) return context.json(reply.json, reply.status);
    if ('jsonText' in reply) return context.body(reply.jsonText, 200, { 'content-type': 'application/json' });
    if ('socket' in reply) {
      const { serveSocket } = await import('./websocket.js');
      await serveSocket(context.env, reply.socket, call, options.heartbeatMs);
      return RESPONSE_ALREADY_SENT;
    }
    await sendEvents(outgoing, reply.stream, { ...options, log: call.log, unreadBytes: limits.unreadBytes });
    return RESPONSE_ALREADY_SENT;
  });
}

export function createApp(options: AppOptions): App {
  const app: App = new Hono({ getPath: versionedPath(ROUTES.map(({ path }) => path)) });
  const { access, meter } = options;
  app.use(countRequests(meter), refuseForeignHost(access), refuseForeignOrigin(access));
  const mayEnter = entryRule(access);
  app.get('/health', async (context) => {
    const health = await healthOf(options.backend(), mayEnter(context));
    return context.json(health, health.status === 'ok' ? 200 : 503);
  });
  addPage(app);
  app.use(requireApiKey(access));
  app.get('/metrics', () => meter.scrape(options.backend()?.library));
  let document: object | undefined;
  app.get('/openapi.json', async (context) => {
    const { openApiDocument } = await import('./openapi/document.js');
    document ??= openApiDocument();
    return context.json(document);
  });
  for (const route of ROUTES) app.on(route.method, route.path, (context) => answer(route, context, options));
  const refuse = (error: unknown, context: Context<Env>): Response =>
    errorResponse(toRequestError(error, requestLog(options.log, context)), context.req.path);
  app.notFound((context) =>
    refuse(new RequestError(404, 'not_found', `There is no ${context.req.method} ${context.req.path}.`), context),
  );
  app.onError(refuse);
  return app;
}
