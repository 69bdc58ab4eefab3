import type { ResponseFormat, Strictness, Unenforced } from '../dialects/contract.js';
import type { JsonObject } from './json.js';

/** What every wire API translates its request into. All of it can be copied to a thread. */
export interface Conversation {
  messages: Message[];
  tools: Tool[];
  toolChoice: ToolChoice;
  parallelCalls: boolean;
  responseFormat?: ResponseFormat;
  reasoningEffort?: ReasoningEffort;
  /** False leaves the reasoning out of the reply. The model still produces it. */
  returnReasoning: boolean;
  templateVariables: JsonObject;
  /** The start of the reply, which the model continues. It is not returned. */
  replyStart?: string;
  /** The reasoning that came before `replyStart`. */
  replyReasoning?: string;
  /** For templates that print the date. Absent means the session's, or today. */
  date?: number;
}

export type Message = TextMessage | AssistantMessage | ToolResult;

export interface TextMessage {
  role: 'system' | 'user';
  content: string;
  name?: string;
  /** It stands for earlier messages, so truncation drops it last. */
  isSummary?: boolean;
  /** In order, each with its offset in `content`. */
  images?: Array<GivenImage & { offset: number }>;
  /** In order, each with its offset in `content`, and the number of the message's images that precede it. */
  files?: Array<GivenFile & { offset: number; imagesBefore: number }>;
}

/** A file as the client sent it, not yet read, or a part that nothing here can read. */
export interface GivenFile {
  /** Its place in the request, for errors. */
  param: string;
  /** "file", or what else it is, such as "input_audio part". */
  noun: string;
  name?: string;
  /** A data URL, or bare base64. */
  data: string;
  /** A clause that says why it cannot be read. */
  flaw?: string;
  /** Of the refusal. Absent means `invalid_file`. */
  code?: string;
}

/** An image as the client sent it, not yet checked. */
export interface GivenImage {
  url: string;
  /** Its place in the request, for errors. */
  param: string;
  /** A reply or another user message has followed it. */
  isHistory: boolean;
  /** A model without vision gets a note in its place. */
  isOptional?: boolean;
  /** A note in its place is a paragraph of its own. */
  isBlock?: boolean;
  /** A clause that says why its part cannot be an image. */
  flaw?: string;
  /** A clause that says how its part strays from the strict form. */
  liberty?: string;
}

export interface AssistantMessage {
  role: 'assistant';
  content: string;
  reasoning: string;
  calls: ToolCall[];
  name?: string;
  /** From a wire API that keeps replies itself, and vouches that this one is unchanged. */
  splice?: Splice;
}

/** What stands in a prompt for a past reply: the ids that the model generated, and the text that preceded them. */
export interface Splice {
  ids: Uint32Array;
  preamble: string;
  /** For each call, the short id that the model gave it, or ''. Absent if it gave none. */
  writtenIds?: string[];
}

export interface ToolResult {
  role: 'tool';
  content: string;
  images?: TextMessage['images'];
  files?: TextMessage['files'];
  callId?: string;
  name?: string;
}

export interface ToolCall {
  id?: string;
  name: string;
  /** JSON text, which may be broken. */
  arguments: string;
}

export interface Tool {
  name: string;
  strict: Strictness;
  /** What its declaration asks for beyond its schema, and nothing holds it to. */
  unenforced?: Unenforced;
  /** It can be called, but the prompt does not list it. */
  hidden?: boolean;
  /** As the template gets it: `{"type": "function", "function": {"name", "description", "parameters"}}`. */
  declaration: JsonObject;
}

export interface ToolChoice {
  mode: 'none' | 'auto' | 'required';
  /** The tools that may be called. Absent means all. */
  only?: string[];
}

export const REASONING_EFFORTS = ['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max'] as const;
export type ReasoningEffort = (typeof REASONING_EFFORTS)[number];
