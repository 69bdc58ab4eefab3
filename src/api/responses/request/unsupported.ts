/** The fields that change what a request means, and that this server cannot obey. */
import type { JsonBody } from '../../body.js';
import { ONE_REPLY } from '../../openai/foreign-fields.js';
import {
  onlyValues,
  refuseUnsupported,
  refuseUnsupportedAt,
  type Unsupported,
  type UnsupportedFields,
} from '../../unsupported.js';
import type { GivenTool } from './schema.js';

const OF_REQUESTS: UnsupportedFields = {
  ...ONE_REPLY,
  prompt: { advice: 'It stores no prompt templates. Send instructions and input.' },
  moderation: { advice: 'It has no moderation model.' },
  personality: { advice: 'Describe the style in instructions.' },
  context_management: { advice: 'Use /v1/responses/compact, or truncation: "auto".' },
};

const REMOTE: Unsupported = { advice: 'Name a configured MCP server, or give a server_url.' };
const OF_TOOLS: UnsupportedFields = {
  connector_id: REMOTE,
  tunnel_id: REMOTE,
  allowed_callers: {
    isNeutral: (value) => Array.isArray(value) && value.includes('direct'),
    advice: 'It must have "direct", because only the model calls tools.',
  },
};

export function checkSupport(body: JsonBody, tools: GivenTool[]): void {
  refuseUnsupported(body, OF_REQUESTS);
  refuseUnsupportedAt(body, ['reasoning'], { mode: onlyValues('standard') });
  for (const [at, tool] of tools.entries()) {
    refuseUnsupportedAt(body, ['tools', at], OF_TOOLS);
    if (Array.isArray(tool.tools))
      for (const place of tool.tools.keys()) refuseUnsupportedAt(body, ['tools', at, 'tools', place], OF_TOOLS);
  }
}
