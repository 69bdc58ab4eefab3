/** Small controls that several parts of the page use. */
import { element, setText } from './dom.js';

export function quietButton(label: string, onclick: () => void, ariaLabel?: string): HTMLButtonElement {
  return element('button', { type: 'button', className: 'quiet', onclick, ariaLabel }, label);
}

/** `source` finds what is copied, and the node that shows it. */
export function copyButton(source: (button: HTMLElement) => { text: string; node: Node }): HTMLElement {
  const button = quietButton('Copy', async () => {
    const { text, node } = source(button);
    try {
      await navigator.clipboard.writeText(text);
      setText(button, 'Copied');
    } catch {
      // A page without TLS has a clipboard only on loopback.
      getSelection()?.selectAllChildren(node);
      setText(button, 'Selected');
    }
  });
  button.onblur = (): void => setText(button, 'Copy');
  return button;
}

export const isTouchScreen = (): boolean => matchMedia('(pointer: coarse)').matches;

/** The keyboard of a touch screen has no Shift+Enter, so Enter starts a line there. */
export function submitOnEnter(field: HTMLTextAreaElement): void {
  field.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    field.form?.requestSubmit();
  });
}

export function fitText(field: HTMLTextAreaElement): void {
  const { form } = field;
  if (!form) return;
  // The form keeps its height during the measurement, because a change would scroll the log.
  form.style.minHeight = `${form.offsetHeight}px`;
  field.style.height = 'auto';
  if (field.scrollHeight > 0) field.style.height = `${field.scrollHeight}px`;
  form.style.minHeight = '';
}

export function onSubmit(form: HTMLFormElement, handle: () => void): void {
  form.onsubmit = (event): void => {
    event.preventDefault();
    handle();
  };
}
