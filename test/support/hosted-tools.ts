import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from './server/serve.js';

const BOUND = {
  image_generation: 'render',
  web_search_preview: 'search',
  code_interpreter: 'run',
  file_search: 'find',
};

/** A server for each hosted type, all on the test's one MCP server. */
export const hostedServers = (origin: string) =>
  Object.entries(BOUND).map(([type, tool]) => ({
    name: `${tool}-host`,
    protocol: 'streamable',
    url: `${origin}/mcp`,
    builtin_type: type,
    builtin_tool_name: tool,
  }));

/** Runs `start` with the flag for this MCP file, which is only read at start-up. JSON is YAML too. */
export async function withMcpFile<T>(config: object | string, start: (flags: string[]) => Promise<T>): Promise<T> {
  const folder = scratchFolder();
  const path = folder.file('mcp.yaml', typeof config === 'string' ? config : JSON.stringify(config));
  return start(['--mcp-config-path', path]).finally(folder.remove);
}

/** Every byte of the database, its write-ahead log included. */
export function databaseBytes({ stateFolder }: { stateFolder: string }): string {
  const files = readdirSync(stateFolder).filter((name) => name.startsWith('responses.sqlite'));
  return files.map((name) => readFileSync(join(stateFolder, name), 'latin1')).join('');
}
