/** The file of `--mcp-config-path`. Its format is that of the SMG gateway. */
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { decodeText } from '../checkpoint/files.js';
import { messageOf } from '../turn/errors.js';
import { numberOf } from './exact-numbers.js';
import { HOSTED_ITEMS, hostedTypeOf } from './hosted.js';

const strings = z.record(z.string(), z.string());
const values = z.record(z.string(), z.unknown());

export const labelSchema = z.string().regex(/^[A-Za-z][\w-]*$/, 'Expected a letter, then letters, digits, "-" or "_"');

/** `fetch` would refuse anything else with an error that quotes it. */
export const tokenSchema = z.string().regex(/^[\t\x20-\x7e]*$/, 'Expected printable ASCII');
export const headersSchema = z.record(z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/), tokenSchema);

export const urlSchema = z.string().refine((text) => {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url && /^https?:$/.test(url.protocol) && url.username + url.password === '';
}, 'Expected an http or https URL without a user or password');

const unsupported = z.never('It restricts access and is not supported, so it cannot be ignored').optional();
const restrictions = { policy: unsupported, proxy: unsupported, internal: unsupported };

const toolSettings = z.strictObject({
  alias: z.string().min(1).optional(),
  response_format: z.enum(['passthrough', ...Object.values(HOSTED_ITEMS)]).optional(),
  arg_mapping: z
    .strictObject({
      renames: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()]).transform(String)).optional(),
      defaults: values.optional(),
      overrides: values.optional(),
    })
    .optional(),
});

const common = {
  name: labelSchema,
  required: z.boolean().optional(),
  builtin_type: z
    .string()
    .transform(hostedTypeOf)
    .refine(Boolean, `Expected web_search_preview, ${Object.keys(HOSTED_ITEMS).join(', ')}`)
    .optional(),
  builtin_tool_name: z.string().min(1).optional(),
  tools: z.record(z.string(), toolSettings).optional(),
  ...restrictions,
};

const server = z
  .discriminatedUnion('protocol', [
    z.strictObject({
      ...common,
      protocol: z.literal('stdio'),
      command: z.string().min(1),
      args: z.array(z.string()).optional(),
      envs: strings.optional(),
    }),
    z.strictObject({
      ...common,
      protocol: z.enum(['streamable', 'sse']),
      url: urlSchema,
      token: tokenSchema.optional(),
      headers: headersSchema.optional(),
    }),
  ])
  .refine(
    (each) => (each.builtin_type === undefined) === (each.builtin_tool_name === undefined),
    'builtin_type and builtin_tool_name go together',
  );

const IGNORED = ['pool', 'inventory', 'warmup'] as const;

const configSchema = z.strictObject({
  servers: z.array(server).default([]),
  allowed_server_urls: z
    .array(
      urlSchema.refine(
        (text) => !URL.canParse(text) || new URL(text).pathname === '/',
        'Expected an origin, with no path',
      ),
    )
    .default([]),
  call_timeout: z.number().positive().max(86_400).default(120),
  pool: z.unknown().optional(),
  inventory: z.unknown().optional(),
  warmup: z.unknown().optional(),
  ...restrictions,
});

export type ToolSettings = z.infer<typeof toolSettings>;
export type ServerSettings = z.infer<typeof server>;
export type McpConfig = z.infer<typeof configSchema>;

export const EMPTY_CONFIG: McpConfig = configSchema.parse({});

function repeated(names: (string | undefined)[]): string | undefined {
  return names.find((name, at) => name !== undefined && names.indexOf(name) < at);
}

/** A server's members that hold only text. YAML would read `3.10` as 3.1 and `0042` as 42. */
const TEXT_MEMBERS = ['command', 'args', 'envs', 'token', 'headers'];

async function parseYaml(text: string): Promise<unknown> {
  const { LineCounter, parseDocument } = await import('yaml');
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { lineCounter, intAsBigInt: true });
  const [error] = document.errors;
  // The parser's own message quotes the file, which may hold a token.
  if (error) throw new Error(`line ${lineCounter.linePos(error.pos[0]).line} is not valid YAML (${error.code})`);
  const config = document.toJS({ reviver: (_, value) => (typeof value === 'bigint' ? numberOf(`${value}`) : value) });
  // In the failsafe schema, every scalar is the text that was typed.
  const typed = parseDocument(text, { schema: 'failsafe' }).toJS();
  for (const [at, server] of Array.isArray(config?.servers) ? config.servers.entries() : []) {
    for (const name of TEXT_MEMBERS) if (server?.[name] != null) server[name] = typed.servers[at][name];
  }
  return config ?? {};
}

function checked(value: unknown): McpConfig {
  const { data, error } = configSchema.safeParse(value);
  if (!data) {
    const { path, message } = error.issues[0] as z.core.$ZodIssue;
    throw new Error(path.length > 0 ? `${z.core.toDotPath(path)}: ${message}` : message);
  }
  const name = repeated(data.servers.map((each) => each.name.toLowerCase()));
  if (name) throw new Error(`two servers are named "${name}"`);
  const type = repeated(data.servers.map((each) => each.builtin_type));
  if (type) throw new Error(`two servers have the builtin_type ${type}`);
  return data;
}

/** `notes` gets a line for each key that is ignored. */
export async function readMcpConfig(path: string, notes: string[]): Promise<McpConfig> {
  try {
    const config = checked(await parseYaml(decodeText(readFileSync(path))));
    for (const key of IGNORED)
      if (config[key] !== undefined) notes.push(`The key "${key}" of the MCP file is ignored.`);
    return config;
  } catch (error) {
    throw new Error(`cannot use --mcp-config-path ${path}: ${messageOf(error)}`);
  }
}
