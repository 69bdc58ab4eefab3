/** Saves a chat as a file. */
import type { Conversation } from './conversation.js';
import { element } from './dom.js';
import { type Message, STORED_VERSION, textOf } from './records.js';

const DOWNLOAD_MS = 60_000;

function download(title: string, extension: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text]));
  element('a', { href, download: `${title}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

function sectionOf(message: Message): string[] {
  if (message.role === 'assistant') return ['## Reply', textOf(message)];
  return ['## You', ...message.attachments.map(({ name }) => `Attached: ${name}`), message.text];
}

/** The text of the branch that is shown. */
export function exportMarkdown({ record: { title, settings }, branch }: Conversation): void {
  const system = settings.instructions ? ['## System', settings.instructions] : [];
  download(title, 'md', `${[`# ${title}`, ...system, ...branch.flatMap(sectionOf)].filter(Boolean).join('\n\n')}\n`);
}

/** All that is stored. */
export function exportJson({ record, messages }: Conversation): void {
  download(record.title, 'json', JSON.stringify({ version: STORED_VERSION, chat: record, messages }, null, 2));
}
