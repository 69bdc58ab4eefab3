/** The request schemas that the routes check in several steps, put together for the document. */
import { z } from 'zod';
import { tokenIds } from '../../api/completions/route.js';
import {
  callBlock,
  compactionBlock,
  referenceBlock,
  resultBlock,
  searchResultBlock,
  sourcedBlock,
  textBlock,
  thinkingBlock,
} from '../../api/messages/block-schemas.js';
import { contentSchema } from '../../api/messages/schema.js';
import { itemSchema, typedItem } from '../../api/responses/items/schema.js';
import { responseSchema, toolSchema } from '../../api/responses/request/schema.js';
import { customSchema, functionSchema, mcpSchema, namespaceSchema } from '../../api/responses/request/toolbox.js';
import { SESSION_ID } from '../../api/sessions.js';

const typed = (type: string, schema: z.ZodObject): z.ZodObject => z.object({ type: z.literal(type), ...schema.shape });

const block = z.union([
  typed('text', textBlock),
  typed('thinking', thinkingBlock),
  typed('tool_use', callBlock),
  typed('tool_result', resultBlock),
  typed('tool_reference', referenceBlock),
  typed('image', sourcedBlock),
  typed('document', sourcedBlock),
  typed('search_result', searchResultBlock),
  typed('compaction', compactionBlock),
  z.object({ type: z.string(), ...sourcedBlock.shape }).describe('Any other block, such as server_tool_use'),
]);

const tool = z.union([
  typed('function', functionSchema),
  typed('custom', customSchema),
  typed('namespace', namespaceSchema),
  typed('mcp', mcpSchema),
  z.looseObject({ type: z.string() }).describe('A hosted tool. A type that nobody can run is left out'),
]);

const [message] = typedItem.options;
const item = z.union([typedItem, message.partial({ type: true }), z.object({ id: z.string() })]);

/** Each is a schema that checks by code or leaves the rest to a later step, its name, and what it takes in full. */
export const SPELLED_OUT: [z.ZodType, string, z.ZodType][] = [
  [tokenIds, 'TokenIds', z.array(z.uint32()).min(1)],
  [contentSchema, 'MessageContent', z.union([z.string(), z.array(block)])],
  [toolSchema, 'ResponseTool', tool],
  [itemSchema, 'InputItem', item],
];

const items = z.array(itemSchema).nullish();

export const sessionEventsSchema = responseSchema
  .pick({ instructions: true, tools: true })
  .extend({ model: z.string(), input: items, content: items.describe('Read in place of an empty input') });

/** The routes read it apart from their schemas, since a header can take its place. */
export const withSessionId = (schema: z.ZodObject): z.ZodObject =>
  schema.extend({ session_id: z.string().regex(SESSION_ID).nullish() });
