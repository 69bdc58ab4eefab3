import { z } from 'zod';
import { MESSAGES_PATH } from '../../api/messages/routes.js';
import { OLLAMA_PATH } from '../../api/ollama/errors.js';
import { ID_HEADERS } from '../../api/sessions.js';
import { readPackage } from '../../paths.js';
import { OPERATIONS, type Operation, SCHEMAS, type SchemaName } from './operations.js';
import { SPELLED_OUT } from './requests.js';

const SAFE_INTEGER_BOUNDS = { minimum: Number.MIN_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER };

const uri = (name: string): string => `#/components/schemas/${name}`;
const json = (name: SchemaName): object => ({ 'application/json': { schema: { $ref: uri(name) } } });

/** Objects stay open, as `input` leaves them: requests may have unknown fields, and replies may gain some. */
const CONVERSION = {
  io: 'input',
  unrepresentable: 'any',
  override: ({ jsonSchema }: { jsonSchema: Record<string, unknown> }): void => {
    for (const [name, bound] of Object.entries(SAFE_INTEGER_BOUNDS)) {
      if (jsonSchema[name] === bound) delete jsonSchema[name];
    }
  },
} as const;

function embedded({ $schema: _dialect, $id: _id, ...schema }: Record<string, unknown> = {}): object {
  return schema;
}

function componentSchemas(): Record<string, object> {
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(SCHEMAS)) registry.add(schema, { id });
  for (const [checked, id, whole] of SPELLED_OUT) registry.add(checked, { id }).add(whole, { id: `${id} in full` });
  const { schemas } = z.toJSONSchema(registry, { ...CONVERSION, uri });
  return Object.fromEntries([
    ...Object.keys(SCHEMAS).map((id) => [id, embedded(schemas[id])]),
    ...SPELLED_OUT.map(([, id]) => [id, embedded(schemas[`${id} in full`])]),
  ]);
}

function parametersOf(path: string, { query = {}, takesSession }: Operation): object[] {
  const schema = { type: 'string' };
  const description = 'Names the session, unless the body does';
  return [
    ...[...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => ({ name, in: 'path', required: true, schema })),
    ...Object.entries(query).map(([name, type]) => ({
      name,
      in: 'query',
      schema: embedded(z.toJSONSchema(type, CONVERSION)),
    })),
    ...(takesSession ? ID_HEADERS : []).map((name) => ({ name, in: 'header', description, schema })),
  ];
}

/** One event of a stream, in the form that OpenAPI 3.2 gives to it. */
function eventOf(name: SchemaName): object {
  const asJson = { contentMediaType: 'application/json', contentSchema: { $ref: uri(name) } };
  const data = { type: 'string', anyOf: [asJson, { const: '[DONE]' }] };
  return { type: 'object', required: ['data'], properties: { event: { type: 'string' }, data } };
}

function successOf({ reply, events, lines, summary }: Operation): object {
  const stream = events && { 'text/event-stream': { schema: eventOf(events) } };
  const lineStream = lines && { 'application/x-ndjson': { schema: { $ref: uri(lines) } } };
  const content = reply || events ? { ...(reply && json(reply)), ...stream, ...lineStream } : { 'text/plain': {} };
  return { description: summary, content };
}

function failuresOf(path: string, operation: Operation): object {
  const own = path.startsWith(MESSAGES_PATH) ? 'MessageError' : path.startsWith(OLLAMA_PATH) ? 'OllamaError' : 'Error';
  const error = json(operation.error ?? own);
  return {
    '4XX': { description: 'The request is refused. A 429 has Retry-After', content: error },
    '5XX':
      operation.reply === 'Health'
        ? { description: 'The model is loading, or the worker is down', content: json('Health') }
        : { description: 'The worker is not available, or the request failed', content: json(own) },
  };
}

export function openApiDocument(): object {
  const { version, description } = readPackage();
  const paths: Record<string, Record<string, object>> = {};
  for (const operation of OPERATIONS) {
    const [method = '', path = ''] = operation.route.split(' ');
    paths[path] = {
      ...paths[path],
      [method.toLowerCase()]: {
        operationId: operation.id,
        summary: operation.summary,
        parameters: parametersOf(path, operation),
        requestBody: operation.body && { required: !operation.isBodyOptional, content: json(operation.body) },
        responses: {
          101: operation.isWebSocket && { description: operation.summary },
          200: operation.isRefused || operation.isWebSocket ? undefined : successOf(operation),
          ...failuresOf(path, operation),
        },
        security: operation.needsNoKey && [],
      },
    };
  }
  const securitySchemes = {
    bearer: { type: 'http', scheme: 'bearer' },
    header: { type: 'apiKey', in: 'header', name: 'x-api-key' },
  };
  return {
    openapi: '3.1.0',
    info: { title: 'Rekindle', version, description },
    // The empty choice is that of a server without a key.
    security: [{ bearer: [] }, { header: [] }, {}],
    paths,
    components: { schemas: componentSchemas(), securitySchemes },
  };
}
