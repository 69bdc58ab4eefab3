/** A block of code, highlighted, with a button that copies it. */
import { copyButton } from './controls.js';
import { element } from './dom.js';
import highlighter, { type Scope } from './vendor/highlight.js';

/** A block is highlighted anew as it grows, which for a longer one would stall the page. */
const LONGEST_HIGHLIGHTED = 30_000;

function nodesOf({ children }: Scope): Array<Node | string> {
  return children.map((child) =>
    typeof child === 'string'
      ? child
      : element('span', { className: `syntax-${child.scope?.split(/[.:]/)[0]}` }, ...nodesOf(child)),
  );
}

export function codeBlock(text: string, language: string): HTMLElement {
  const isHighlighted = text.length <= LONGEST_HIGHLIGHTED && highlighter.getLanguage(language);
  // The highlighter's usual result is a string of HTML, so its tree of tokens is read.
  const nodes = isHighlighted ? nodesOf(highlighter.highlight(text, { language })._emitter.root) : [text];
  // The code is looked up at the click, since it may have grown by then.
  const copy = copyButton((button) => {
    const node = button.parentElement?.nextElementSibling as HTMLElement;
    return { text: node.textContent, node };
  });
  const caption = element('figcaption', {}, element('span', { className: 'note' }, language), copy);
  return element('figure', { className: 'code' }, caption, element('pre', {}, ...nodes));
}
