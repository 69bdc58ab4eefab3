/** Decides which of a conversation's images reach the model, which become a note, and which fail the request. */
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Image } from '../../../proto/generated/worker.js';
import type { Supervisor } from '../../supervisor/supervisor.js';
import type { GivenImage, Message } from '../conversation.js';
import { cancelled, RequestError } from '../errors.js';
import type { Limits } from '../limits.js';
import { type ImagePolicy, RefusedImage, readDataUrl } from './data-url.js';

export const IMAGE_NOTE = '[An image was left out here, because the model cannot see images.]';
const REFUSED_NOTE = '[An image was left out here, because it could not be read.]';
const REMEMBERED_VERDICTS = 4096;

export interface AdmittedImages {
  /** With the notes in their text, and no images. */
  messages: Message[];
  images: Image[];
  /** Where each image lies: the index of its message, and its offset in that text. */
  places: Array<{ message: number; offset: number }>;
}

function refusal({ param }: GivenImage, cause: string): RequestError {
  return new RequestError(400, 'invalid_image', `The image at ${param} is refused: ${cause}.`, param);
}

export class ImageGate {
  /** By digest: why the worker refuses an image, or nothing. */
  private readonly verdicts = new LRUCache<string, string>({ max: REMEMBERED_VERDICTS });

  constructor(
    private readonly supervisor: Supervisor,
    private readonly hasVision: boolean,
    private readonly policy: ImagePolicy,
    private readonly limits: Pick<Limits, 'images' | 'imageBytes'>,
  ) {}

  async admit(given: Message[], signal: AbortSignal): Promise<AdmittedImages> {
    this.checkCount(given.flatMap((message) => (message.role === 'assistant' ? [] : (message.images ?? []))));
    const admitted: AdmittedImages = { messages: [...given], images: [], places: [] };
    for (const [index, message] of given.entries()) {
      if (message.role === 'assistant' || !message.images) continue;
      let [content, done] = ['', 0];
      for (const [at, source] of message.images.entries()) {
        if (signal.aborted) throw cancelled();
        content += message.content.slice(done, source.offset);
        done = source.offset;
        const image = await this.imageOrNote(source, message.role === 'tool');
        if (typeof image === 'string') {
          const gap = (hasNeighbour: boolean): string => (source.isBlock && hasNeighbour ? '\n\n' : '');
          const textFollows = (message.images[at + 1]?.offset ?? message.content.length) > done;
          content += gap(content !== '') + image + gap(textFollows);
        } else {
          admitted.images.push(image);
          admitted.places.push({ message: index, offset: content.length });
        }
      }
      admitted.messages[index] = { ...message, content: content + message.content.slice(done), images: undefined };
    }
    return admitted;
  }

  private checkCount(all: GivenImage[]): void {
    if (!this.hasVision) return;
    const [second, excess] = [all[1], all[this.limits.images]];
    if (this.policy === 'strict' && second) throw refusal(second, 'Only one image is allowed by --image-policy strict');
    if (!excess) return;
    throw refusal(excess, `the request has ${all.length}, over the limit of ${this.limits.images} (--max-images)`);
  }

  private async imageOrNote(source: GivenImage, inResult: boolean): Promise<Image | string> {
    // Clients resend their history, so refusing an image that a reply has followed would fail every later turn.
    const isForgiven = source.isHistory && this.policy === 'openai';
    if (!this.hasVision) {
      if (isForgiven || source.isOptional) return IMAGE_NOTE;
      throw refusal(source, 'this model has no vision');
    }
    try {
      return await this.read(source, inResult);
    } catch (error) {
      if (!(error instanceof RefusedImage)) throw error;
      if (isForgiven) return REFUSED_NOTE;
      throw refusal(source, error.message);
    }
  }

  private async read({ url, flaw, liberty }: GivenImage, inResult: boolean): Promise<Image> {
    if (flaw) throw new RefusedImage(flaw);
    if (this.policy === 'strict') {
      if (inResult) throw new RefusedImage('Only one image is allowed by --image-policy strict, in a user message');
      if (liberty) throw new RefusedImage(`${liberty}, which --image-policy strict does not allow`);
    }
    const image = readDataUrl(url, this.policy, this.limits.imageBytes);
    const digest = createHash('sha256').update(image.data, 'latin1').digest('base64');
    // The worker decodes it, so that a crash in a decoder costs only a restart.
    const verdict = this.verdicts.get(digest) ?? (await this.supervisor.link.checkImage(image));
    this.verdicts.set(digest, verdict);
    if (verdict) throw new RefusedImage(verdict);
    return image;
  }
}
