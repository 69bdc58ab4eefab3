/** Builds nodes from markdown-it's tokens. HTML in the text stays text, and nothing is ever fetched. */
import { codeBlock } from './code-block.js';
import { element, patch } from './dom.js';
import markdownIt, { type Token } from './vendor/markdown-it.js';

const parser = markdownIt({ html: false, linkify: true });
// A file name such as main.py would pass for an address.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

const PLAIN_TAGS = /^(p|h[1-6]|blockquote|ul|li|em|strong|s|table|thead|tbody|tr)$/;

const attribute = (token: Token, name: string): string => String(token.attrGet(name) ?? '');

/** A relative address would point at this server, so it makes no link either. */
function linkTo(href: string): HTMLElement {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return element('span', { title: href });
  return element('a', { href, title: href, target: '_blank', rel: 'noopener noreferrer' });
}

function containerOf(token: Token): HTMLElement {
  const { tag } = token;
  if (tag === 'a') return linkTo(attribute(token, 'href'));
  if (tag === 'ol') return element(tag, { start: Number(attribute(token, 'start') || 1) });
  if (tag === 'th' || tag === 'td') return element(tag, { className: attribute(token, 'style').replace(':', '-') });
  return PLAIN_TAGS.test(tag) ? element(tag as 'p') : element('span');
}

function leafOf(token: Token): Node | string {
  const { type, content } = token;
  switch (type) {
    case 'inline':
      return nodesOf(token.children ?? []);
    case 'fence':
    case 'code_block':
      return codeBlock(content.replace(/\n$/, ''), token.info.trim().split(/\s/)[0] ?? '');
    case 'code_inline':
      return element('code', {}, content);
    case 'softbreak':
    case 'hardbreak':
      return element('br');
    case 'hr':
      return element('hr');
    case 'image': {
      const link = linkTo(attribute(token, 'src'));
      link.append(content ? `Image: ${content}` : 'Image');
      return link;
    }
    default:
      return content;
  }
}

function nodesOf(tokens: Token[]): DocumentFragment {
  const root = new DocumentFragment();
  let parent: ParentNode = root;
  for (const token of tokens) {
    if (token.nesting > 0) parent = parent.appendChild(containerOf(token));
    else if (token.nesting < 0) parent = parent.parentNode ?? root;
    else parent.append(leafOf(token));
  }
  return root;
}

function blocksOf(tokens: Token[]): Token[][] {
  const blocks: Token[][] = [];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks.at(-1)?.push(token);
  }
  return blocks;
}

export class Markdown {
  readonly node = element('div', { className: 'prose' });
  private text = '';
  /** What each block was built from. */
  private sources: string[] = [];

  /** Takes all the text so far. Only the blocks that have changed are built again. */
  set(text: string): void {
    if (text === this.text) return;
    this.text = text;
    const found: { references?: object } = {};
    const blocks = blocksOf(parser.parse(text, found as never));
    // A link's definition can come after the block that uses it.
    const references = JSON.stringify(found.references);
    const shown = [...this.node.children];
    for (const extra of shown.slice(blocks.length)) extra.remove();
    this.sources = blocks.map((tokens, at) => {
      const source = references + tokens.map(({ tag, attrs, info, content }) => [tag, attrs, info, content]).join('\0');
      if (source === this.sources[at]) return source;
      const block = nodesOf(tokens).firstChild as HTMLElement;
      if (block.tagName !== 'FIGURE') block.dir = 'auto';
      if (shown[at]) patch(shown[at], block);
      else this.node.append(block);
      return source;
    });
  }
}
