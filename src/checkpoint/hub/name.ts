/** The ways to name a model on the hub. */
import { unescape as unescapeUrl } from 'node:querystring';
import { isPlainRelativePath } from '../files.js';

export interface HubName {
  repository: string;
  /** A branch, a tag or a commit. Absent means `main`. */
  revision?: string;
  /** A word in the path of a GGUF file. */
  quant?: string;
  /** A GGUF file, or a safetensors file that stands for its folder. */
  file?: string;
}

const word = String.raw`\w[\w.-]{0,95}`;
const repositoryPart = `(?<repository>${word}/${word})`;
const revisionPart = `(?<revision>refs/(?:pr|convert|heads|tags)/${word}|${word})`;
const modelFile = /\.gguf$|^[^/]+\.safetensors$/i;
const pageForm = new RegExp(`^${repositoryPart}/(?<page>tree|blob|resolve)/${revisionPart}(?:/(?<rest>.+))?$`);
const shortForm = new RegExp(`^${repositoryPart}(?:@${revisionPart})?(?:(?<separator>[:/])(?<rest>.+))?$`);

/** What follows the hub's address, decoded. Undefined if the text does not start with that address. */
export function behindHubAddress(text: string, endpoint: string | undefined): string | undefined {
  const mirror = endpoint && `${endpoint.replace(/\/+$/, '')}/`;
  const address = /^(?:hf:\/\/|(?:https?:\/\/)?(?:www\.)?(?:hf|huggingface)\.co\/)/i.exec(text)?.[0];
  const start = address ?? (mirror && text.startsWith(mirror) ? mirror : undefined);
  if (start === undefined) return undefined;
  const [, path = '', query] = /^([^?#]*)(?:\?([^#]*))?/.exec(text.slice(start.length)) ?? [];
  // The hub's page for a repository names the file whose details it shows in this parameter.
  const shown = new URLSearchParams(query).get('show_file_info');
  const decoded = unescapeUrl(path).replace(/\/+$/, '');
  return shown ? `${decoded}/${shown}` : decoded;
}

/** `text` has no address. */
export function parseHubName(text: string): HubName | undefined {
  const { repository, revision, page, separator, rest } = (pageForm.exec(text) ?? shortForm.exec(text))?.groups ?? {};
  if (repository === undefined) return undefined;
  const name = { repository, revision: revision === 'main' ? undefined : revision };
  if (rest === undefined) return name;
  if (!isPlainRelativePath(rest)) return undefined;
  if (modelFile.test(rest)) return { ...name, file: rest };
  const isQuant = (separator === ':' || page === 'tree') && new RegExp(`^${word}$`).test(rest);
  return isQuant ? { ...name, quant: rest } : undefined;
}

export function shortHubName({ repository, revision, quant, file }: HubName): string {
  const choice = quant ?? file;
  return `${repository}${revision ? `@${revision}` : ''}${choice ? `:${choice}` : ''}`;
}
