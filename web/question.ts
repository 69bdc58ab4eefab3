/** A user's message in the log, which is shown as it was typed, and the form that edits it. */
import { attachmentList } from './attachments.js';
import { copyButton, fitText, onSubmit, quietButton, submitOnEnter } from './controls.js';
import { element } from './dom.js';
import type { Draft, Question } from './records.js';

interface Actions {
  edit(draft: Draft): void;
  open(): void;
}

function editorOf(question: Question, send: (draft: Draft) => void, close: () => void): HTMLFormElement {
  const field = element('textarea', { value: question.text, rows: 1, ariaLabel: 'Your edit' });
  const list = element('ul', { className: 'attachments' });
  let attachments = question.attachments;
  const draw = (kept: Draft['attachments']): void => {
    attachments = kept;
    list.replaceChildren(...attachmentList(kept, draw));
  };
  draw(attachments);
  const submit = element('button', { type: 'submit', className: 'primary' }, 'Save and send');
  const actions = element('div', { className: 'actions' }, quietButton('Cancel', close), submit);
  const form = element('form', { className: 'composer editor' }, list, field, actions);
  onSubmit(form, () => (field.value.trim() || attachments.length > 0) && send({ text: field.value, attachments }));
  submitOnEnter(field);
  field.oninput = (): void => fitText(field);
  form.onkeydown = (event): void => {
    if (event.key !== 'Escape' || event.isComposing) return;
    event.stopPropagation();
    close();
  };
  return form;
}

export function questionView(question: Question, versions: HTMLElement[], on: Actions): { node: HTMLElement } {
  const { text, attachments } = question;
  const bubble = element('div', { className: 'bubble' });
  if (attachments.length > 0)
    bubble.append(element('ul', { className: 'attachments' }, ...attachmentList(attachments)));
  if (text) bubble.append(element('p', { dir: 'auto' }, text));
  const close = (): void => {
    node.replaceChildren(bubble, actions);
    edit.focus();
  };
  const edit = quietButton('Edit', () => {
    on.open();
    node.replaceChildren(editorOf(question, on.edit, close));
    const field = node.querySelector('textarea') as HTMLTextAreaElement;
    fitText(field);
    field.focus();
  });
  edit.classList.add('when-idle');
  const copy = copyButton(() => ({ text, node: bubble }));
  const actions = element('div', { className: 'message-actions' }, ...versions, edit, copy);
  const node = element('article', { className: 'question', ariaLabel: 'You' }, bubble, actions);
  return { node };
}
