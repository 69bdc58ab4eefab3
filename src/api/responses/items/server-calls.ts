/** How a prompt shows a call that a server ran, when nothing was kept beside its item. */
import { HOSTED_ITEMS, type HostedItem } from '../../../tools/hosted.js';
import type { Item, ItemOf } from './schema.js';

export type ServerCall = ItemOf<'mcp_call' | HostedItem>;

const UNAVAILABLE = 'result unavailable';

export const isServerCall = (item: Item): item is ServerCall =>
  item.type === 'mcp_call' || Object.values<string>(HOSTED_ITEMS).includes(item.type);

export const errorText = (error: unknown): string =>
  `Error: ${typeof error === 'string' ? error : JSON.stringify(error)}`;

/** Without its last sentence, a small model asks for the same image again and again. */
export function imageNote(revisedPrompt: string | null | undefined): string {
  const subject = revisedPrompt ? ` of "${revisedPrompt.replace(/\s+/g, ' ')}"` : '';
  return `The image${subject} is done, and the user can see it. Tell them so in plain text.`;
}

export function argumentsOf(item: ServerCall): string {
  switch (item.type) {
    case 'mcp_call':
      return item.arguments;
    case 'web_search_call':
      return JSON.stringify({ query: item.action?.query ?? item.action?.url });
    case 'code_interpreter_call':
      return JSON.stringify({ code: item.code ?? undefined });
    case 'file_search_call':
      return JSON.stringify({ query: item.queries?.[0] });
    case 'image_generation_call':
      return JSON.stringify({ prompt: item.revised_prompt ?? undefined });
  }
}

export function resultOf(item: ServerCall): string {
  const listed = (found: unknown): string => (found == null ? UNAVAILABLE : JSON.stringify(found));
  switch (item.type) {
    case 'mcp_call':
      return item.error == null ? (item.output ?? UNAVAILABLE) : errorText(item.error);
    case 'web_search_call':
      return listed(item.action?.sources);
    case 'code_interpreter_call':
      return listed(item.outputs);
    case 'file_search_call':
      return listed(item.results);
    case 'image_generation_call':
      return item.status === 'completed' ? imageNote(item.revised_prompt) : UNAVAILABLE;
  }
}
