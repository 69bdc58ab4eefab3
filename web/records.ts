/** What the browser stores, and what an export holds. A change here needs a new version and a migration. */
import type { Item, Timings } from './wire.js';

export const STORED_VERSION = 1;

export interface Attachment {
  kind: 'image' | 'file';
  name: string;
  /** A data URL. */
  url: string;
}

export interface Draft {
  text: string;
  attachments: Attachment[];
}

/** By the name of the request's field, but for `effort`. What is absent has the server's default. */
export type Settings = Record<string, string | number>;

export interface ChatRecord {
  id: string;
  title: string;
  updatedAt: number;
  /** The last message of the branch that is shown. */
  lastId: string;
  settings: Settings;
  /** Empty for the server's default. */
  model: string;
  /** The labels of the MCP servers that are on. */
  tools: string[];
}

/** Messages form a tree. An edit or a retry adds a sibling, so it overwrites nothing, and nor does a second tab. */
export interface Place {
  chatId: string;
  id: string;
  /** Empty for a first message. */
  parentId: string;
  createdAt: number;
}

export interface Question extends Place, Draft {
  role: 'user';
}

/** An output item, with the text that was streamed for it. */
export interface Part {
  item: Item;
  text: string;
  isDone: boolean;
}

export interface Notice {
  text: string;
  isProblem: boolean;
  /** The server's own words. */
  detail?: string;
}

export interface Answer extends Place {
  role: 'assistant';
  parts: Part[];
  /** False while it streams, and for good if the page was closed meanwhile. */
  isEnded: boolean;
  model?: string;
  timings?: Timings;
  notice?: Notice;
}

export type Message = Question | Answer;

export const textOf = ({ parts }: Answer): string =>
  parts.flatMap(({ item, text }) => (item.type === 'message' ? [text] : [])).join('\n\n');
