/** The images of the next message, which come from a paste, a drop or the file picker. */
import { byId, element, showProblem } from './dom.js';

function dataUrlOf(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = (): void => resolve(reader.result as string);
    reader.onerror = (): void => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export class Attachments {
  private urls: string[] = [];
  private canSee = false;

  constructor() {
    const picker = byId<HTMLInputElement>('files');
    byId('attach').onclick = (): void => picker.click();
    picker.onchange = (): void => {
      void this.add([...(picker.files ?? [])]);
      picker.value = '';
    };
    document.addEventListener('paste', (event) => {
      // Office programs put a picture of the copied text beside it.
      const data = event.clipboardData;
      if (!(data?.types.includes('text/html') && data.getData('text/plain'))) this.receive(event, data);
    });
    const setDragging = (isOver: boolean): boolean => document.body.classList.toggle('dragging', isOver);
    document.addEventListener('dragover', (event) => {
      if (setDragging(event.dataTransfer?.types.includes('Files') ?? false)) event.preventDefault();
    });
    document.addEventListener('dragleave', () => setDragging(false));
    document.addEventListener('drop', (event) => {
      setDragging(false);
      this.receive(event, event.dataTransfer);
    });
  }

  get images(): string[] {
    return this.urls;
  }

  set images(urls: string[]) {
    this.urls = urls;
    byId('attachments').replaceChildren(...urls.map((url, at) => this.thumbnail(url, at)));
  }

  allow(canSee: boolean): void {
    this.canSee = canSee;
    byId('attach').hidden = !canSee;
  }

  private thumbnail(src: string, at: number): HTMLElement {
    const remove = element('button', { type: 'button', ariaLabel: `Remove image ${at + 1}` }, '×');
    remove.onclick = (): void => {
      this.images = this.urls.toSpliced(at, 1);
      byId('message').focus();
    };
    return element('li', {}, element('img', { src, alt: `Image ${at + 1}` }), remove);
  }

  private receive(event: Event, data: DataTransfer | null): void {
    if (!data?.files.length) return;
    event.preventDefault();
    void this.add([...data.files]);
  }

  private async add(files: File[]): Promise<void> {
    showProblem(this.canSee ? '' : 'This model does not read images.');
    for (const file of this.canSee ? files : []) {
      const url = file.type.startsWith('image/') && (await dataUrlOf(file).catch(() => undefined));
      if (url) this.images = [...this.urls, url];
      else showProblem(`${file.name} cannot be read as an image.`);
    }
  }
}
