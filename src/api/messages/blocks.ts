/** Turns content blocks into the messages of the turn core. */
import type { AssistantMessage, Message, Tool } from '../../turn/conversation.js';
import { tagsOf } from '../../turn/files/wording.js';
import { type Json, writeJson } from '../../turn/json.js';
import { type JsonBody, type Path, pathOf } from '../body.js';
import { type ContentPart, joinParts, NOT_INLINE, textOfPart, unreadablePart } from '../parts.js';
import {
  additionBlock,
  callBlock,
  compactionBlock,
  referenceBlock,
  resultBlock,
  searchResultBlock,
  sourcedBlock,
  textBlock,
  thinkingBlock,
} from './block-schemas.js';
import type { Content, PromptFields } from './schema.js';

/** Claude Code starts its system text with this, and its values change between conversations. */
const BILLING_HEADER = /^\s*x-anthropic-billing-header:(?:[ \t]*[\w-]+=[^;\n]*;)*\s*/;

/** What the tools of Anthropic's own servers did and found. */
const RECORD_BLOCK = /_tool_(use|result)$|^browser_state$/;
const OPAQUE_MEMBER = /^(encrypted_\w+|cache_control|caller|id|tool_use_id)$/;
/** These hold nothing for a model to read. */
const SILENT_BLOCKS = new Set(['redacted_thinking', 'fallback', 'compaction']);

interface Place {
  isHistory: boolean;
  inResult?: boolean;
}

/** Neighbouring texts are paragraphs. The core puts what an image or a file needs between it and its neighbours. */
function paragraphs(parts: ContentPart[]): ContentPart[] {
  return parts
    .filter(Boolean)
    .map((part, at, all) => (typeof part === 'string' && typeof all[at - 1] === 'string' ? `\n\n${part}` : part));
}

function between([opening, closing]: [string, string], parts: ContentPart[]): ContentPart[] {
  return [opening, ...parts, closing];
}

function withoutOpaque(value: Json): Json {
  if (Array.isArray(value)) return value.map(withoutOpaque);
  if (!(value instanceof Map)) return value;
  const isOpaque = (name: string): boolean =>
    OPAQUE_MEMBER.test(name) || (name === 'data' && value.get('type') === 'base64');
  return new Map([...value].flatMap(([name, member]) => (isOpaque(name) ? [] : [[name, withoutOpaque(member)]])));
}

export class BlockReader {
  constructor(
    private readonly body: JsonBody,
    private readonly tools: Tool[],
  ) {}

  messagesOf({ system, messages }: PromptFields): Message[] {
    // A final assistant message is no reply yet, but the start of one.
    const lastReply = messages.slice(0, -1).findLastIndex((message) => message.role === 'assistant');
    const lastUser = messages.findLastIndex((message) => message.role === 'user');
    let rest: Message[] = [];
    for (const [index, message] of messages.entries()) {
      const { role, content } = message;
      const path = ['messages', index, 'content'];
      const isCleared = role === 'system' && message.clear_at === 'next_user_message' && index < lastUser;
      if (content == null || isCleared) continue;
      const summary = this.summaryIn(content, path);
      if (summary) rest = [{ role: 'user', content: summary }];
      if (summary && content.length === 1) continue;
      if (role === 'assistant') rest.push(this.replyOf(content, path));
      else
        for (const each of this.turnOf(role, content, path, { isHistory: index < Math.max(lastReply, lastUser) }))
          rest.push(each);
    }
    return [...this.instructionsOf(system ?? ''), ...rest];
  }

  private instructionsOf(system: Content): Message[] {
    const parts = this.partsOf(system, ['system'], { isHistory: false }).map((part, at) => {
      if (typeof part === 'string') return at === 0 ? part.replace(BILLING_HEADER, '') : part;
      return 'url' in part ? textOfPart(part) : part;
    });
    return parts.some(Boolean) ? [{ role: 'system', ...joinParts(paragraphs(parts)) }] : [];
  }

  /** A compaction block stands for all messages before it. One without content is a compaction that failed. */
  private summaryIn(content: Content, path: Path): string | null | undefined {
    const at = typeof content === 'string' ? -1 : content.findLastIndex(({ type }) => type === 'compaction');
    return at < 0 ? undefined : this.body.parse(compactionBlock, ...path, at).content;
  }

  /** Texts are joined with nothing between them, which gives back the text that the model wrote. */
  private replyOf(content: Content, path: Path): AssistantMessage {
    const reply: AssistantMessage = { role: 'assistant', content: '', reasoning: '', calls: [] };
    if (typeof content === 'string') return { ...reply, content };
    const pieces: string[] = [];
    let wasText = false;
    for (const [at, { type }] of content.entries()) {
      if (type === 'thinking') reply.reasoning += this.body.parse(thinkingBlock, ...path, at).thinking;
      else if (type === 'tool_use') {
        const { id, name } = this.body.parse(callBlock, ...path, at);
        reply.calls.push({ id, name, arguments: writeJson(this.body.exact(...path, at, 'input') ?? null) });
      } else if (!SILENT_BLOCKS.has(type)) {
        const texts = this.blockParts(type, [...path, at], { isHistory: true }).map(textOfPart);
        pieces.push((wasText && type === 'text' ? pieces.pop() : '') + texts.join('\n\n'));
        wasText = type === 'text';
      }
    }
    return { ...reply, content: pieces.filter(Boolean).join('\n\n') };
  }

  private turnOf(role: 'user' | 'system', content: Content, path: Path, place: Place): Message[] {
    if (typeof content === 'string') return [{ role, content }];
    const results: Message[] = [];
    const parts: ContentPart[] = [];
    for (const [at, { type }] of content.entries()) {
      if (type === 'tool_result') results.push(this.resultOf([...path, at], place));
      else parts.push(...this.blockParts(type, [...path, at], place));
    }
    const said = paragraphs(parts);
    return results.length > 0 && said.length === 0 ? results : [...results, { role, ...joinParts(said) }];
  }

  private resultOf(path: Path, place: Place): Message {
    const block = this.body.parse(resultBlock, ...path);
    const parts = paragraphs(this.partsOf(block.content ?? '', [...path, 'content'], { ...place, inResult: true }));
    const hasFailed = block.is_error || block.status === 'failed';
    return { role: 'tool', callId: block.tool_use_id, ...joinParts(hasFailed ? ['Error: ', ...parts] : parts) };
  }

  private partsOf(content: Content, path: Path, place: Place): ContentPart[] {
    if (typeof content === 'string') return [content];
    return content.flatMap(({ type }, at) => this.blockParts(type, [...path, at], place));
  }

  private blockParts(type: string, path: Path, place: Place): ContentPart[] {
    if (type === 'text') return [this.body.parse(textBlock, ...path).text];
    if (SILENT_BLOCKS.has(type)) return [];
    if (type === 'tool_reference') return [this.definitionOf(this.body.parse(referenceBlock, ...path).tool_name)];
    if (type === 'tool_addition') {
      const { tool } = this.body.parse(additionBlock, ...path);
      if (tool.type === 'tool_reference' && tool.name) return [this.definitionOf(tool.name)];
    }
    if (type === 'search_result') {
      const { source, title, content } = this.body.parse(searchResultBlock, ...path);
      return between(tagsOf(type, { source, title }), this.partsOf(content ?? '', [...path, 'content'], place));
    }
    if (RECORD_BLOCK.test(type)) return [writeJson(withoutOpaque(this.body.exact(...path) ?? null))];
    return this.sourcedParts(type, path, place);
  }

  private sourcedParts(type: string, path: Path, place: Place): ContentPart[] {
    const param = pathOf(path);
    const { source, title, context } = this.body.parse(sourcedBlock, ...path);
    const flaw = source?.type === 'base64' ? undefined : NOT_INLINE;
    if (type === 'image') {
      const url = `data:${source?.media_type ?? ''};base64,${source?.data ?? ''}`;
      return [{ url, param, flaw, isHistory: place.isHistory, isOptional: place.inResult, isBlock: true }];
    }
    let parts: ContentPart[];
    if (source?.type === 'text' && source.data != null) parts = [source.data];
    else if (source?.type === 'content')
      parts = this.partsOf(source.content ?? '', [...path, 'source', 'content'], place);
    else if (type === 'document') {
      const file = { param, noun: 'file', name: title ?? undefined, data: source?.data ?? '', flaw };
      return context ? between(tagsOf(type, { context }), [file]) : [file];
    } else return [unreadablePart(`${type} block`, param)];
    return title || context ? between(tagsOf(type, { title, context }), parts) : parts;
  }

  /** A deferred tool is shown where it was found, so that finding one leaves the prompt's start as it was. */
  private definitionOf(name: string): string {
    const tool = this.tools.find((each) => each.name === name);
    return tool ? `You can now call this tool: ${writeJson(tool.declaration)}` : `The tool ${name} is not available.`;
  }
}
