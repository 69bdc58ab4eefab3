/** Reads an MCP tool's result, for the caller and for the model. No member is trusted to have its proper type. */
import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { tryReadJson } from '../turn/json.js';
import type { Values } from './arguments.js';
import { BINARY_NOTE, withoutBinary } from './binary.js';
import { withExactNumbers } from './exact-numbers.js';

const jsonOf = (value: unknown): string => withExactNumbers(JSON.stringify(value));
const isText = (value: unknown): value is string => typeof value === 'string';
const isObject = (value: unknown): value is Values =>
  typeof value === 'object' && value !== null && !Array.isArray(value);
const textOr = (value: unknown): string | undefined => (isText(value) ? value : undefined);

const textsOf = ({ content }: CallToolResult): string[] =>
  content.flatMap((block) => (block.type === 'text' ? [block.text] : []));

/** The output of a plain MCP call. */
export function outputOf(result: CallToolResult): string {
  const texts = textsOf(result);
  if (texts.length > 0) return texts.join('\n');
  return jsonOf(result.content.length > 0 ? result.content : (result.structuredContent ?? []));
}

export function textForModel(result: CallToolResult): string {
  const texts = result.content.map((block) => {
    if (block.type === 'text') return block.text;
    if (block.type === 'resource_link') return jsonOf(block);
    return block.type === 'resource' && 'text' in block.resource ? block.resource.text : BINARY_NOTE;
  });
  return withoutBinary(texts.length > 0 ? texts.join('\n') : jsonOf(result.structuredContent ?? {}));
}

/** The named members of a result. The first place that has one wins. */
class Members {
  private readonly places: Values[];

  constructor(result: CallToolResult) {
    const parsed = textsOf(result).flatMap((text): Values[] =>
      tryReadJson(text) instanceof Map ? [JSON.parse(text)] : [],
    );
    const structured: Values = JSON.parse(jsonOf(result.structuredContent ?? {}));
    const places = [structured.openai_response, structured, ...parsed.map((each) => each.openai_response), ...parsed];
    this.places = places.filter(isObject);
  }

  first<T>(accepts: (value: unknown) => value is T, ...names: string[]): T | undefined {
    return this.places.flatMap((place) => names.map((name) => place[name])).find(accepts);
  }

  text(...names: string[]): string | undefined {
    return this.first(isText, ...names);
  }

  list(...names: string[]): unknown[] {
    return this.first(Array.isArray, ...names) ?? [];
  }
}

export interface WebSearch {
  query: string;
  queries?: string[];
  sources: { type: 'url'; url: string }[];
}

export function webSearchOf(result: CallToolResult, sent: Values): WebSearch {
  const members = new Members(result);
  const queries = members.list('queries').filter(isText);
  const urls = members.list('sources', 'results').map((source) => (isObject(source) ? source.url : source));
  return {
    query: textOr(sent.query) ?? '',
    queries: queries.length > 0 ? queries : undefined,
    sources: urls.filter(isText).map((url) => ({ type: 'url', url })),
  };
}

export function codeRunOf(
  result: CallToolResult,
  sent: Values,
): { container_id: string; code: string; outputs: object[] } {
  const members = new Members(result);
  const pictures = result.content.flatMap((block) =>
    block.type === 'image' ? [`data:${block.mimeType};base64,${block.data}`] : [],
  );
  const listed = members.list('outputs').filter(isObject);
  const logs = [members.text('logs'), members.text('stdout'), ...listed.map((output) => output.logs)];
  const urls = [members.text('image_url'), ...listed.map((output) => output.url), ...pictures];
  return {
    container_id: members.text('container_id') ?? 'unknown',
    code: members.text('code') ?? textOr(sent.code) ?? '',
    outputs: [
      ...logs.filter(isText).map((text) => ({ type: 'logs', logs: text })),
      ...urls.filter(isText).map((url) => ({ type: 'image', url })),
    ],
  };
}

export function fileSearchOf(result: CallToolResult, sent: Values): { queries: string[]; results: object[] } {
  const members = new Members(result);
  const queries = members.list('queries').filter(isText);
  const found = members.list('results').filter(isObject);
  return {
    queries: queries.length > 0 ? queries : [members.text('query') ?? sent.query].filter(isText),
    results: found
      .filter((each) => isText(each.file_id) && isText(each.filename))
      .map(({ file_id, filename, text, score, attributes }) => ({
        file_id,
        filename,
        text: textOr(text) ?? null,
        score: typeof score === 'number' ? score : null,
        attributes: isObject(attributes) ? attributes : null,
      })),
  };
}

const DATA_URL = /^data:[^,]{0,100};base64,/;
/** No image is shorter, whereas a `result` such as "ok" or "failed" is made of base64's letters too. */
const SHORTEST_IMAGE = 32;
const isBase64 = (value: unknown): value is string =>
  isText(value) && value.length >= SHORTEST_IMAGE && /^[\w+/=\r\n-]+$/.test(value.replace(DATA_URL, ''));

const IMAGE_SETTINGS = ['size', 'quality', 'background', 'output_format', 'action'] as const;
export type Image = Record<'result' | 'revised_prompt', string | null> &
  Partial<Record<(typeof IMAGE_SETTINGS)[number], string>>;

export function imageOf(result: CallToolResult, sent: Values): Image {
  const members = new Members(result);
  const block = result.content.find((each) => each.type === 'image');
  const data = members.first(isBase64, 'result', 'image_base64', 'b64_json') ?? block?.data;
  const revised = members.text('revised_prompt');
  return {
    result: data?.replace(DATA_URL, '') || null,
    revised_prompt: revised === undefined ? null : withoutBinary(revised),
    ...Object.fromEntries(IMAGE_SETTINGS.map((name) => [name, members.text(name) ?? textOr(sent[name])])),
  };
}
