import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { argumentsIn, mapped, type Values, withCallersSettings } from './arguments.js';
import { textForModel } from './results.js';
import { type CallOptions, McpFailure } from './server.js';
import type { ServerTool } from './server-tools.js';

export type Answer = { result: CallToolResult } | { error: string; status: 'failed' | 'incomplete' };

export const CUT_OFF: Answer = { error: 'The call was cut off before it ended.', status: 'incomplete' };

/** Undefined if a plain MCP tool's arguments are no JSON object. */
export function argumentsFor(
  { hosted }: ServerTool,
  text: string,
  user: string | null | undefined,
): Values | undefined {
  return hosted ? withCallersSettings(argumentsIn(text) ?? {}, hosted.declaration, user) : argumentsIn(text);
}

/** Only a fault of the server's own is thrown. */
export async function callTool(tool: ServerTool, values: Values, options: CallOptions): Promise<Answer> {
  try {
    return { result: await tool.server.callTool(tool.listed.name, mapped(values, tool.settings.arg_mapping), options) };
  } catch (error) {
    if (options.signal.aborted) return CUT_OFF;
    if (error instanceof McpFailure) return { error: error.message, status: 'failed' };
    throw error;
  }
}

/** The text of a result that reports an error. */
export const complaintOf = ({ server }: ServerTool, result: CallToolResult): string =>
  server.redact(textForModel(result));
