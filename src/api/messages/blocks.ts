/** Turns content blocks into the messages of the turn core. */
import { z } from 'zod';
import type { AssistantMessage, Message, Tool } from '../../turn/conversation.js';
import { invalidValue, RequestError } from '../../turn/errors.js';
import { writeJson } from '../../turn/json.js';
import { type JsonBody, type Path, pathOf } from '../body.js';
import { type ContentPart, joinParts, textOfParts } from '../parts.js';
import { type Content, contentSchema, type PromptFields } from './schema.js';

export const textBlock = z.object({ text: z.string() });
export const thinkingBlock = z.object({ thinking: z.string() });
export const referenceBlock = z.object({ tool_name: z.string() });
export const callBlock = z.object({ id: z.string(), name: z.string(), input: z.record(z.string(), z.unknown()) });
export const resultBlock = z.object({
  tool_use_id: z.string(),
  content: contentSchema.nullish(),
  is_error: z.boolean().nullish(),
});
export const sourcedBlock = z.object({
  source: z
    .object({
      type: z.string(),
      media_type: z.string().nullish(),
      data: z.string().nullish(),
      content: contentSchema.nullish(),
    })
    .nullish()
    .catch(null),
});

/** Claude Code starts its system text with this, and its values change between conversations. */
const BILLING_HEADER = /^\s*x-anthropic-billing-header:(?:[ \t]*[\w-]+=[^;\n]*;)*\s*/;

/** What the model cannot read is refused, but in a tool's result it becomes a note. */
interface Place {
  isHistory: boolean;
  inResult?: boolean;
}

/** Neighbouring texts are paragraphs. An image needs nothing between it and its neighbours. */
function paragraphs(parts: ContentPart[]): ContentPart[] {
  return parts
    .filter(Boolean)
    .map((part, at, all) => (typeof part === 'string' && typeof all[at - 1] === 'string' ? `\n\n${part}` : part));
}

export class BlockReader {
  constructor(
    private readonly body: JsonBody,
    private readonly tools: Tool[],
  ) {}

  messagesOf({ system, messages }: PromptFields): Message[] {
    const instructions = textOfParts(paragraphs(this.partsOf(system ?? '', ['system'], { isHistory: false }))).replace(
      BILLING_HEADER,
      '',
    );
    // A final assistant message is no reply yet, but the start of one.
    const lastReply = messages.slice(0, -1).findLastIndex((message) => message.role === 'assistant');
    const rest = messages.flatMap(({ role, content }, index): Message[] => {
      const path = ['messages', index, 'content'];
      if (role === 'assistant') return [this.replyOf(content, path)];
      return this.turnOf(role, content, path, { isHistory: index < lastReply });
    });
    return instructions === '' ? rest : [{ role: 'system', content: instructions }, ...rest];
  }

  /** Blocks are joined with nothing between them, which gives back the text that the model wrote. */
  private replyOf(content: Content, path: Path): AssistantMessage {
    const reply: AssistantMessage = { role: 'assistant', content: '', reasoning: '', calls: [] };
    if (typeof content === 'string') return { ...reply, content };
    for (const [at, { type }] of content.entries()) {
      if (type === 'thinking') reply.reasoning += this.body.parse(thinkingBlock, ...path, at).thinking;
      else if (type === 'tool_use') {
        const { id, name } = this.body.parse(callBlock, ...path, at);
        reply.calls.push({ id, name, arguments: writeJson(this.body.exact(...path, at, 'input') ?? null) });
      } else if (type !== 'redacted_thinking')
        reply.content += textOfParts(paragraphs(this.blockParts(type, [...path, at], { isHistory: true })));
    }
    return reply;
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
    return { role: 'tool', callId: block.tool_use_id, ...joinParts(block.is_error ? ['Error: ', ...parts] : parts) };
  }

  private partsOf(content: Content, path: Path, place: Place): ContentPart[] {
    if (typeof content === 'string') return [content];
    return content.flatMap(({ type }, at) => this.blockParts(type, [...path, at], place));
  }

  private blockParts(type: string, path: Path, place: Place): ContentPart[] {
    if (type === 'text') return [this.body.parse(textBlock, ...path).text];
    if (type === 'tool_reference') return [this.definitionOf(this.body.parse(referenceBlock, ...path).tool_name)];
    const param = pathOf(path);
    const { source } = this.body.parse(sourcedBlock, ...path);
    if (type === 'image') {
      const url = `data:${source?.media_type ?? ''};base64,${source?.data ?? ''}`;
      if (source?.type === 'base64')
        return [{ url, param, isHistory: place.isHistory, isOptional: place.inResult, isBlock: true }];
      throw new RequestError(400, 'invalid_image', `${param} needs a base64 source: nothing is ever fetched.`, param);
    }
    if (source?.type === 'text' && source.data != null) return [source.data];
    if (source?.type === 'content') return this.partsOf(source.content ?? '', [...path, 'source', 'content'], place);
    if (place.inResult) return [`[A ${type} block was left out here, because the model reads only text.]`];
    throw invalidValue(param, `${param} is a block of the type "${type}" with no text that the model could read here.`);
  }

  /** A deferred tool is shown where it was found, so that finding one leaves the prompt's start as it was. */
  private definitionOf(name: string): string {
    const tool = this.tools.find((each) => each.name === name);
    return tool ? `You can now call this tool: ${writeJson(tool.declaration)}` : `The tool ${name} is not available.`;
  }
}
