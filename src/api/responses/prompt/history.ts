/** Turns items into the messages of the turn core. */
import type {
  AssistantMessage,
  GivenImage,
  Message,
  Splice,
  ToolCall,
  ToolResult,
} from '../../../turn/conversation.js';
import { digestReply, isSameReply } from '../../../turn/sessions/reply-digest.js';
import { type ContentPart, filePart, joinParts, otherPart, textOfParts } from '../../parts.js';
import { clientCallOf, clientOutputOf } from '../items/client-calls.js';
import { type Entry, type Generated, type Item, type ItemOf, isFromModel, type Part } from '../items/schema.js';
import { openSealed } from '../items/sealed-text.js';
import { argumentsOf, isServerCall, resultOf } from '../items/server-calls.js';
import { summaryText } from './compaction.js';

export interface Reading {
  /** Names the served model's vocabulary and template. */
  model: string;
  secret: Buffer;
  /** The name under which the model knows a call's tool. */
  nameOf(call: Item): string;
}

/** One reply of the model, with the results of the calls that the server ran for it. */
interface Reply {
  message: AssistantMessage;
  results: ToolResult[];
  pass?: string;
  generated?: Generated;
}

/** Of an entry in the request. */
type Place = Pick<GivenImage, 'param' | 'isHistory' | 'isOptional'>;

function partsOf(content: string | Part[], field: string, place: Place): ContentPart[] {
  if (typeof content === 'string') return [content];
  return content.map((part, at) => {
    const param = `${place.param}.${field}[${at}]`;
    if ('text' in part) return part.text;
    if (part.type === 'refusal') return part.refusal;
    if (part.type === 'input_file') return filePart(part, { ...place, param });
    if (part.type !== 'input_image') return otherPart(part.type, param);
    return {
      ...place,
      param,
      url: part.image_url ?? '',
      flaw: part.image_url == null ? 'it has no image_url, and this server stores no files' : undefined,
      // The API requires `detail`, so its default is no liberty.
      liberty: (part.detail ?? 'auto') === 'auto' ? undefined : 'it has a detail other than "auto"',
    };
  });
}

/** Puts back the separator that is dropped where one reply becomes several items. */
function joined(before: string, separator: string, text: string): string {
  return before === '' || !/^\S/.test(text) ? before + text : before + separator + text;
}

function reasoningOf(item: ItemOf<'reasoning'>, secret: Buffer): string {
  const written = (parts: typeof item.summary): string => (parts ?? []).map((part) => part.text).join('\n\n');
  return written(item.content) || openSealed(item.encrypted_content ?? '', secret) || written(item.summary);
}

function callOf({ item, call }: Entry, reading: Reading): ToolCall | undefined {
  const named = (id: string, text: string): ToolCall => ({ id, name: reading.nameOf(item), arguments: text, ...call });
  const own = clientCallOf(item);
  if (own) return named(own.id, own.arguments);
  if (item.type === 'mcp_approval_request') return named(item.id, item.arguments);
  return isServerCall(item) ? named(item.id, argumentsOf(item)) : undefined;
}

class MessageList {
  private readonly blocks: (Message | Reply)[] = [];
  private readonly awaitingApproval = new Map<string, Reply>();

  constructor(private readonly reading: Reading) {}

  add(entry: Entry, place: Place): void {
    const { item } = entry;
    const asker = 'approval_request_id' in item ? this.awaitingApproval.get(item.approval_request_id ?? '') : undefined;
    if (asker) this.addDecision(asker, entry);
    else if (item.type === 'compaction')
      this.blocks.push({ role: 'user', content: summaryText(item, this.reading.secret), isSummary: true });
    else if (isFromModel(item)) this.addToReply(entry, place);
    else if (item.type === 'message') {
      this.blocks.push({
        role: item.role === 'user' ? 'user' : 'system',
        ...joinParts(partsOf(item.content, 'content', place)),
      });
    } else this.addOutput(item, place);
  }

  get messages(): Message[] {
    return this.blocks.flatMap((block) => ('role' in block ? [block] : [this.spliced(block), ...block.results]));
  }

  private addOutput(item: Item, place: Place): void {
    const answer = clientOutputOf(item);
    if (!answer) return;
    const parts = partsOf(answer.output, 'output', { ...place, isOptional: true });
    this.blocks.push({ role: 'tool', callId: answer.callId, ...joinParts(parts) });
  }

  private spliced({ message, generated }: Reply): AssistantMessage {
    if (generated?.model !== this.reading.model) return message;
    if (!generated.digests.some((digest) => isSameReply(digest, message, []))) return message;
    const { ids, preamble, writtenIds } = generated;
    return { ...message, splice: { ids: Uint32Array.from(ids), preamble, writtenIds } };
  }

  /** The result goes behind the call that asked for approval, whatever came between them. */
  private addDecision(asker: Reply, { item, result }: Entry): void {
    let content: string;
    if (item.type === 'mcp_call') content = result ?? resultOf(item);
    else if (item.type !== 'mcp_approval_response' || item.approve) return;
    else content = joined('The user declined this call.', ' ', item.reason ?? '');
    const callId = item.approval_request_id as string;
    asker.results.push({ role: 'tool', callId, content });
    this.awaitingApproval.delete(callId);
  }

  private addToReply(entry: Entry, place: Place): void {
    const { item } = entry;
    const reasoning = item.type === 'reasoning' ? reasoningOf(item, this.reading.secret) : '';
    if (item.type === 'reasoning' && reasoning === '') return;
    const reply = this.replyFor(entry);
    const { message } = reply;
    message.reasoning = joined(message.reasoning, '\n', reasoning);
    if (item.type === 'message')
      message.content = joined(message.content, '\n\n', textOfParts(partsOf(item.content, 'content', place)));
    const call = callOf(entry, this.reading);
    if (call) message.calls.push(call);
    if (isServerCall(item))
      reply.results.push({ role: 'tool', callId: item.id, content: entry.result ?? resultOf(item) });
    if (item.type === 'mcp_approval_request') this.awaitingApproval.set(item.id, reply);
    reply.pass ??= entry.pass;
    reply.generated = entry.generated ?? reply.generated;
  }

  /** Neighbours form one reply, unless they are known to come from two passes or a result lies between them. */
  private replyFor({ pass }: Entry): Reply {
    const last = this.blocks.at(-1);
    if (last && !('role' in last) && (pass && last.pass ? pass === last.pass : last.results.length === 0)) return last;
    const reply: Reply = { message: { role: 'assistant', content: '', reasoning: '', calls: [] }, results: [] };
    this.blocks.push(reply);
    return reply;
  }
}

/** `paramOf` names an entry's place in the request, for errors. */
export function messagesOf(entries: Entry[], reading: Reading, paramOf: (item: Item) => string): Message[] {
  const newest = entries.findLastIndex(
    ({ item }) => isFromModel(item) || (item.type === 'message' && item.role === 'user'),
  );
  const list = new MessageList(reading);
  for (const [index, entry] of entries.entries()) {
    list.add(entry, { param: paramOf(entry.item), isHistory: index < newest });
  }
  return list.messages;
}

/** Keeps a pass's ids beside its last item, with digests of the message that its items will be read back as. */
export function keepGenerated(entries: Entry[], splice: Splice, reading: Reading): void {
  // Vibe takes commentary for thinking, and does not send it back.
  const withoutCommentary = entries.filter(({ item }) => item.type !== 'message' || item.phase !== 'commentary');
  const forms = withoutCommentary.length < entries.length ? [entries, withoutCommentary] : [entries];
  const replies = forms
    .map((form) => messagesOf(form, reading, ({ id }) => id)[0])
    .filter((each) => each?.role === 'assistant');
  const last = entries.at(-1);
  if (last)
    last.generated = {
      model: reading.model,
      digests: replies.map(digestReply),
      ...splice,
      ids: Array.from(splice.ids),
    };
}
