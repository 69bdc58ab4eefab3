/** A view for each kind of output item. */
import { element, setText } from './dom.js';
import { Markdown } from './markdown.js';
import type { Item } from './wire.js';

export interface ItemView {
  node: HTMLElement;
  /** Takes all that has been streamed so far. */
  write(text: string): void;
  /** Without an item, the stream broke off. */
  close(item?: Item): void;
}

const HOSTED_NAMES: Record<string, string> = {
  web_search_call: 'Web search',
  code_interpreter_call: 'Code interpreter',
  file_search_call: 'File search',
  image_generation_call: 'Image generation',
};

function messageView(): ItemView {
  const prose = new Markdown();
  return { node: prose.node, write: (text) => prose.set(text), close: () => {} };
}

function reasoningView(): ItemView {
  const [summary, prose] = [element('summary', {}, 'Thinking…'), new Markdown()];
  const node = element('details', { className: 'reasoning', open: true }, summary, prose.node);
  return {
    node,
    write: (text) => prose.set(text),
    close(item) {
      setText(summary, 'Reasoning');
      // Reasoning that was cut off is all there is to read, and a reader who has stopped following may be in it.
      const isBeingRead = node.isConnected && !node.closest('.following');
      if (item?.status === 'completed' && !isBeingRead) node.open = false;
    },
  };
}

function resultOf(item: Item): string {
  if (item.type === 'mcp_call') return item.error ?? item.output ?? '';
  const { type, id, status, result, ...members } = item;
  const readable = (_: string, value: unknown): unknown =>
    typeof value === 'string' && value.startsWith('data:') ? '(an image)' : (value ?? undefined);
  return JSON.stringify(members, readable, 2);
}

/** Only data URLs, since any other would make the browser fetch it. */
function imagesOf({ result, output_format: format, outputs }: Item): string[] {
  if (result) return [`data:image/${format ?? 'png'};base64,${result}`];
  return Array.isArray(outputs)
    ? outputs.map(({ url }) => String(url)).filter((url) => url.startsWith('data:image/'))
    : [];
}

/** A change of the writing direction could make a call read as another. */
const inOrder = (text: string): string =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

function callView(first: Item): ItemView {
  const name = HOSTED_NAMES[first.type] ?? [first.server_label, first.name].filter(Boolean).join(': ');
  const summary = element('summary', {}, `${name} · running…`);
  const [given, got] = [element('pre', { title: 'Arguments' }), element('pre', { title: 'Result' })];
  const details = element('details', { className: 'call', open: true }, summary, given, got);
  const node = element('div', { className: 'parts' }, details);
  return {
    node,
    write: (text) => setText(given, inOrder(text)),
    close(item) {
      const outcome = { completed: 'done', failed: 'failed' }[item?.status ?? ''] ?? 'cut off';
      setText(summary, `${name} · ${outcome}`);
      details.classList.toggle('failed', outcome === 'failed');
      if (!item) return;
      setText(got, inOrder(resultOf(item)));
      node.append(...imagesOf(item).map((src) => element('img', { src, alt: `An image from ${name}` })));
    },
  };
}

/** A listing that worked is not worth a line. */
function listingView({ server_label: label }: Item): ItemView {
  const node = element('p', { className: 'problem', hidden: true });
  return {
    node,
    write: () => {},
    close(item) {
      if (!item?.error) return;
      setText(node, `The tools of ${label} are not available, so the model answers without them.`);
      node.title = item.error;
      node.hidden = false;
    },
  };
}

export function viewOf(item: Item): ItemView {
  if (item.type === 'message') return messageView();
  if (item.type === 'reasoning') return reasoningView();
  return item.type === 'mcp_list_tools' ? listingView(item) : callView(item);
}
