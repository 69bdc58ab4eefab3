/** Shows text as it is, with fenced code set apart. */
import { element, setText } from './dom.js';

export interface Block {
  /** Undefined outside a fence. */
  language: string | undefined;
  text: string;
}

export function blocksOf(text: string): Block[] {
  const blocks: Array<{ language?: string; lines: string[] }> = [{ lines: [] }];
  let fence = '';
  for (const line of text.split('\n')) {
    const [, ticks = '', rest = ''] = line.trim().match(/^(`{3,})([^`]*)$/) ?? [];
    const isEdge = fence ? ticks.length >= fence.length && rest === '' : ticks !== '';
    if (isEdge) {
      fence = fence ? '' : ticks;
      blocks.push({ language: fence ? rest.trim() : undefined, lines: [] });
    } else blocks.at(-1)?.lines.push(line);
  }
  return blocks
    .map(({ language, lines }) => ({ language, text: lines.join('\n').replace(/^\n+/, '').trimEnd() }))
    .filter((block) => block.text !== '');
}

function copyButton(code: HTMLElement): HTMLElement {
  const button = element('button', { type: 'button', className: 'quiet' }, 'Copy');
  button.onclick = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      setText(button, 'Copied');
    } catch {
      // A page without TLS has a clipboard only on loopback.
      getSelection()?.selectAllChildren(code);
      setText(button, 'Selected');
    }
  };
  button.onblur = (): void => setText(button, 'Copy');
  return button;
}

interface Shown {
  language: string | undefined;
  outer: HTMLElement;
  inner: HTMLElement;
}

function show(language: string | undefined): Shown {
  if (language === undefined) {
    const paragraph = element('p', { dir: 'auto' });
    return { language, outer: paragraph, inner: paragraph };
  }
  const inner = element('pre');
  const caption = element('figcaption', {}, element('span', { className: 'note' }, language), copyButton(inner));
  return { language, outer: element('figure', { className: 'code' }, caption, inner), inner };
}

export class Prose {
  readonly node = element('div', { className: 'prose' });
  private readonly shown: Shown[] = [];

  constructor(text = '') {
    this.set(text);
  }

  /** Blocks that have not changed keep their nodes, and so a reader's selection. */
  set(text: string): void {
    const blocks = blocksOf(text);
    const stale = this.shown.findIndex(({ language }, at) => !blocks[at] || blocks[at].language !== language);
    if (stale >= 0) for (const { outer } of this.shown.splice(stale)) outer.remove();
    for (const [at, block] of blocks.entries()) {
      const shown = this.shown[at] ?? show(block.language);
      if (at === this.shown.length) {
        this.shown.push(shown);
        this.node.append(shown.outer);
      }
      setText(shown.inner, block.text);
    }
  }
}
