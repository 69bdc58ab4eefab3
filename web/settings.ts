/** The dialog for a chat's system prompt, reasoning and sampling. A control's name is the setting's. */
import { onSubmit } from './controls.js';
import { byId } from './dom.js';
import type { Settings } from './records.js';

export class SettingsDialog {
  private settings: Settings = {};

  constructor(onSave: (settings: Settings) => void) {
    const [dialog, form] = [byId<HTMLDialogElement>('settings'), byId<HTMLFormElement>('settings-form')];
    const controls = [...form.querySelectorAll<HTMLInputElement>('[name]')];
    byId('show-settings').onclick = (): void => {
      for (const control of controls) control.value = String(this.settings[control.name] ?? '');
      dialog.showModal();
    };
    byId('settings-cancel').onclick = (): void => dialog.close();
    onSubmit(form, () => {
      const filled = controls.filter(({ value }) => value.trim() !== '');
      this.show(Object.fromEntries(filled.map(({ name, type, value }) => [name, type === 'number' ? +value : value])));
      onSave(this.settings);
      dialog.close();
    });
  }

  show(settings: Settings): void {
    this.settings = settings;
    byId('show-settings').classList.toggle('changed', Object.keys(settings).length > 0);
  }
}
