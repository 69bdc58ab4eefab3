/** The fields of OpenAI's SDK that change what a request means, and that this server cannot obey. */
import { z } from 'zod';
import { unsupportedParameter } from '../../../turn/errors.js';
import { type JsonBody, type Path, pathOf } from '../../body.js';
import type { GivenTool } from './schema.js';

/** A field, what to do instead, and the test for a value that asks for nothing. */
type Unsupported = [path: Path, advice: string, isHarmless?: (value: unknown) => boolean];

const OF_REQUESTS: Unsupported[] = [
  [['prompt'], 'This server stores no prompt templates. Send instructions and input.'],
  [['moderation'], 'This server has no moderation model.'],
  [['personality'], 'Describe the style in instructions.'],
  [
    ['context_management'],
    'Use /v1/responses/compact, or truncation: "auto".',
    (value) => Array.isArray(value) && value.length === 0,
  ],
  [['reasoning', 'mode'], 'The only mode is "standard".', (value) => value === 'standard'],
];

const OF_TOOLS: Unsupported[] = [
  [['connector_id'], 'Name a configured MCP server, or give a server_url.'],
  [['tunnel_id'], 'Name a configured MCP server, or give a server_url.'],
  [
    ['allowed_callers'],
    'It must have "direct", because only the model calls tools.',
    (value) => Array.isArray(value) && value.includes('direct'),
  ],
];

function refuse(body: JsonBody, start: Path, fields: Unsupported[]): void {
  for (const [path, advice, isHarmless] of fields) {
    const value = body.parse(z.unknown(), ...start, ...path);
    if (value == null || isHarmless?.(value)) continue;
    const param = pathOf([...start, ...path]);
    throw unsupportedParameter(param, `${param} is not supported. ${advice}`);
  }
}

export function refuseUnsupported(body: JsonBody, tools: GivenTool[]): void {
  refuse(body, [], OF_REQUESTS);
  for (const [at, tool] of tools.entries()) {
    refuse(body, ['tools', at], OF_TOOLS);
    if (Array.isArray(tool.tools))
      for (const place of tool.tools.keys()) refuse(body, ['tools', at, 'tools', place], OF_TOOLS);
  }
}
