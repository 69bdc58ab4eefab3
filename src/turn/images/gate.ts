/** Decides which of a conversation's images reach the model, which become a note, and which fail the request. */
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Image, ImageVerdict } from '../../../proto/generated/worker.js';
import type { Supervisor } from '../../supervisor/supervisor.js';
import type { GivenImage, Message } from '../conversation.js';
import { cancelled, RequestError } from '../errors.js';
import type { Limits } from '../limits.js';
import { type ImagePolicy, RefusedImage, readDataUrl } from './data-url.js';

export const IMAGE_NOTE = '[An image was left out here, because the model cannot see images.]';
const REFUSED_NOTE = '[An image was left out here, because it could not be read.]';
const EXCESS_NOTE = '[An older image was left out here, because the conversation has too many.]';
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
  /** By the digest of an image's base64. */
  private readonly verdicts = new LRUCache<string, ImageVerdict>({ max: REMEMBERED_VERDICTS });

  constructor(
    private readonly supervisor: Supervisor,
    private readonly hasVision: boolean,
    private readonly policy: ImagePolicy,
    private readonly limits: Pick<Limits, 'images' | 'imageBytes'>,
  ) {}

  async admit(given: Message[], signal: AbortSignal): Promise<AdmittedImages> {
    const all = given.flatMap((message) => (message.role === 'assistant' ? [] : (message.images ?? [])));
    const excess = this.excessOf(all);
    const admitted: AdmittedImages = { messages: [...given], images: [], places: [] };
    for (const [index, message] of given.entries()) {
      if (message.role === 'assistant' || !message.images) continue;
      let [content, done] = ['', 0];
      for (const [at, source] of message.images.entries()) {
        if (signal.aborted) throw cancelled();
        content += message.content.slice(done, source.offset);
        done = source.offset;
        const image = excess.has(source) ? EXCESS_NOTE : await this.imageOrNote(source, message.role === 'tool');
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

  /** The oldest images give way, half of the limit at a time, so that most later turns keep their prefix. */
  private excessOf(all: GivenImage[]): Set<GivenImage> {
    const { images: limit } = this.limits;
    if (!this.hasVision) return new Set();
    if (this.policy === 'strict' && all[1]) throw refusal(all[1], 'Only one image is allowed by --image-policy strict');
    const step = Math.max(1, Math.floor(limit / 2));
    const count = Math.ceil(Math.max(0, all.length - limit) / step) * step;
    const excess = new Set(all.filter(({ isHistory }) => isHistory).slice(0, count));
    const kept = all.filter((image) => !excess.has(image));
    const refused = kept[limit];
    if (!refused) return excess;
    throw refusal(refused, `the request has ${kept.length}, over the limit of ${limit} (--max-images)`);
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
    if (verdict.refusal) throw new RefusedImage(verdict.refusal);
    return { ...image, reference: verdict.reference };
  }
}
