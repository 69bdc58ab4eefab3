/** Turns a branch and its settings into the fields of a request. Each sends all of it, and has nothing stored. */
import type { Message, Settings } from './records.js';
import type { Item } from './wire.js';

function itemsOf(message: Message): Item[] {
  if (message.role === 'user') {
    const attached = message.attachments.map(({ kind, name, url }) =>
      kind === 'image'
        ? { type: 'input_image', image_url: url }
        : { type: 'input_file', filename: name, file_data: url },
    );
    const text = message.text ? [{ type: 'input_text', text: message.text }] : [];
    return [{ type: 'message', role: 'user', content: [...attached, ...text] }];
  }
  return message.parts.flatMap(({ item, text, isDone }): Item[] => {
    // Text that was cut off stays in the conversation, since the reader has seen it.
    if (!isDone) return item.type === 'message' && text ? [{ type: 'message', role: 'assistant', content: text }] : [];
    // The server has its own note in the place of a generated image, so the bytes need not travel again.
    return [item.type === 'image_generation_call' ? { ...item, result: null } : item];
  });
}

export function requestOf(branch: Message[], { effort, ...settings }: Settings): Record<string, unknown> {
  const reasoning = effort ? { reasoning: { effort } } : {};
  return { ...settings, ...reasoning, input: branch.flatMap(itemsOf), store: false, return_progress: true };
}
