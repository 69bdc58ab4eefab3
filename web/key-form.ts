import { onSubmit } from './controls.js';
import { byId, setText } from './dom.js';
import { hasKey, setKey } from './server.js';

/** Shows the form in the composer's place, until a key is entered. */
export async function askForKey(): Promise<void> {
  const [form, composer, field] = [byId('key-form'), byId('composer'), byId<HTMLInputElement>('key')];
  setText(byId('key-note'), hasKey() ? 'The server refused that key.' : 'It is kept until you close this tab.');
  [form.hidden, composer.hidden] = [false, true];
  field.focus();
  await new Promise<void>((resolve) => onSubmit(form as HTMLFormElement, resolve));
  setKey(field.value.trim());
  field.value = '';
  [form.hidden, composer.hidden] = [true, false];
  byId('message').focus();
}
