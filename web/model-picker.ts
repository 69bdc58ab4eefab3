/** Lets the reader choose among the models of a library. A server of one model shows only its name. */
import { byId, element, setText } from './dom.js';
import { readModelNames } from './server.js';
import type { Activity } from './wire.js';

export class ModelPicker {
  private readonly select = byId<HTMLSelectElement>('models');
  private activity: Activity | undefined;
  private wanted = '';
  /** The server scans its stores for the list, so it is read again only when the reader turns to it. */
  private isStale = true;

  constructor(onChoice: (model: string) => void) {
    this.select.onchange = (): void => {
      this.wanted = this.select.value;
      onChoice(this.wanted);
    };
    for (const target of [this.select, window]) {
      target.addEventListener('focus', () => {
        this.isStale = true;
      });
    }
  }

  /** Empty where the server has no choice. */
  get model(): string {
    return this.activity ? (this.activity.library ? this.select.value : '') : this.wanted;
  }

  /** Of a model that is not loaded this is unknown, and the server will say. */
  get canSee(): boolean {
    return this.activity?.models.find(({ model }) => !this.model || model === this.model)?.vision ?? true;
  }

  /** Chooses a chat's model, if the library still has it. */
  choose(model: string): void {
    this.wanted = model;
    if ([...this.select.options].some(({ value }) => value === model)) this.select.value = model;
  }

  showLoading(isLoading: boolean): void {
    setText(byId('loading'), isLoading ? 'Loading…' : '');
  }

  async adaptTo(activity: Activity): Promise<void> {
    const { library, models, encoders } = activity;
    if (library && (this.isStale || this.select.length === 0)) {
      const names = (await readModelNames()).filter((name) => !encoders.includes(name));
      this.isStale = false;
      this.offer(names, this.select.value || activity.model);
    }
    this.activity = activity;
    for (const option of this.select.options) {
      setText(option, models.some(({ model }) => model === option.value) ? `${option.value} · loaded` : option.value);
    }
    this.select.hidden = !library || this.select.length === 0;
    byId('model').hidden = !this.select.hidden;
  }

  private offer(names: string[], fallback: string): void {
    if (names.join('\n') === [...this.select.options].map(({ value }) => value).join('\n')) return;
    this.select.replaceChildren(...names.map((value) => element('option', { value, selected: value === fallback })));
    this.choose(this.wanted);
  }
}
