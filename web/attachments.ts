/** The images and files of the next message, which come from a paste, a drop or the file picker. */
import { byId, element } from './dom.js';
import { showProblem } from './problem.js';
import { readAttachment } from './read-file.js';
import type { Attachment } from './records.js';

/** With `onRemove`, each gets a button that hands it the others. */
export function attachmentList(all: Attachment[], onRemove?: (kept: Attachment[]) => void): HTMLElement[] {
  return all.map(({ kind, name, url }, at) => {
    const shown = kind === 'image' ? element('img', { src: url, alt: name }) : element('span', { title: name }, name);
    const row = element('li', { className: kind }, shown);
    const onclick = (): void => onRemove?.(all.toSpliced(at, 1));
    if (onRemove) row.append(element('button', { type: 'button', ariaLabel: `Remove ${name}`, onclick }, '×'));
    return row;
  });
}

export class Attachments {
  canSee = true;
  /** Resolves once every file that was brought has been read. */
  ready: Promise<void> = Promise.resolve();
  private list: Attachment[] = [];

  constructor(private readonly onChange: () => void) {
    const picker = byId<HTMLInputElement>('files');
    byId('attach').onclick = (): void => picker.click();
    picker.onchange = (): void => {
      this.add([...(picker.files ?? [])]);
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

  get all(): Attachment[] {
    return this.list;
  }

  set all(list: Attachment[]) {
    this.list = list;
    const onRemove = (kept: Attachment[]): void => {
      this.all = kept;
      this.onChange();
      byId('message').focus();
    };
    byId('attachments').replaceChildren(...attachmentList(list, onRemove));
  }

  private receive(event: Event, data: DataTransfer | null): void {
    if (!data?.files.length) return;
    event.preventDefault();
    this.add([...data.files]);
  }

  private add(files: File[]): void {
    this.ready = this.ready.then(async () => {
      const problems = new Set<string>();
      for (const file of files) {
        try {
          const attachment = await readAttachment(file, this.canSee);
          this.all = [...this.list, attachment];
          this.onChange();
        } catch (error) {
          problems.add((error as Error).message);
        }
      }
      showProblem([...problems].join(' '));
    });
  }
}
