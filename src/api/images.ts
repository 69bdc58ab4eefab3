import { RequestError } from '../turn/errors.js';

export const IMAGE_NOTE = '[An image was left out here, because the model cannot see images.]';

/** Clients resend their history, so refusing an image that a reply has followed would fail every later turn. */
export function textForImage(param: string, isHistory: boolean): string {
  if (isHistory) return IMAGE_NOTE;
  throw new RequestError(400, 'invalid_image', `${param} is an image, and this model has no vision.`, param);
}
