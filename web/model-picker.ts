/** Lets the reader choose among the models of a library. A server of one model shows only its name. */
import { byId, element } from './dom.js';
import { readModelNames } from './server.js';
import type { Activity } from './wire.js';

export class ModelPicker {
  private readonly select = byId('models') as HTMLSelectElement;

  /** What a request adds. Without a choice the server takes its default. */
  get fields(): object {
    return this.select.value ? { model: this.select.value } : {};
  }

  /** The list is read once, since the server scans its stores for it. */
  async adaptTo({ library, model, encoders }: Activity): Promise<void> {
    if (library && this.select.length === 0) {
      const names = (await readModelNames()).filter((name) => !encoders.includes(name));
      this.select.replaceChildren(...names.map((name) => element('option', { selected: name === model }, name)));
    }
    this.select.hidden = !library || this.select.length === 0;
    byId('model').hidden = !this.select.hidden;
  }
}
