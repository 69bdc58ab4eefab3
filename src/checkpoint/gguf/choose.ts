/** Picks a model among the GGUF files of a repository. */
import { CheckpointError, quote } from '../../../models/error.js';
import { partPaths } from './split.js';

/** A whole model may have MTP in its name, to say that it includes its head. */
const companionName = /mmproj|dflash-|dspark-|eagle3-|^dflash2-|^mtp-|imatrix/i;
const quantName =
  /(?:^|[-./_])((?:UD-)?(?:[IT]?Q\d(?:_(?:[\dA-Z]|XX?[SL]|NL))*|B?FP?\d\d|(?:MX|NV)FP4(?:_MOE)?))(?=[-./_])/gi;
/** Types of about 4 bits, the most accurate first, and then the wider ones. */
const preferredQuants = [/Q4_K_M/, /Q4_K/, /IQ4/, /FP4/, /Q4_0$/, /Q4_1/, /Q5/, /Q6/, /Q8_0/, /Q8/];

export function isCompanion(path: string): boolean {
  return companionName.test(path.slice(path.lastIndexOf('/') + 1));
}

/** For a name such as `MODEL-assistant-Q8_0.gguf` or `MODEL-DFlash2`: `MODEL`, in lower case. */
export function draftStem(path: string): string | undefined {
  return /([^/]+?)[-._](?:assistant|dflash2?|dspark)(?:[-._][^/]*)?$/i.exec(path)?.[1]?.toLowerCase();
}

function nameStartsWith(path: string, stem: string): boolean {
  const name = path.slice(path.lastIndexOf('/') + 1).toLowerCase();
  return name.startsWith(stem) && /[-._]/.test(name.charAt(stem.length));
}

/** A language model may have such a word in its name too, so it counts only beside the model that it starts with. */
function isNamedAsDraftOf(model: string, path: string): boolean {
  const stem = draftStem(path);
  if (stem === undefined || draftStem(model) !== undefined || !/\.gguf$/i.test(path)) return false;
  return nameStartsWith(model, stem);
}

/** For `MTP/MODEL-Q8_0-MTP.gguf`. A whole model may be named so too, so it counts only below the model of that name. */
function isInMtpFolderOf(model: string, path: string): boolean {
  const [, parent, stem] = /^(.*\/|)mtp\/([^/]+?)(?:-[^-/]+)?-mtp[-.][^/]*$/.exec(path.toLowerCase()) ?? [];
  if (stem === undefined || model.toLowerCase().startsWith(`${parent}mtp/`)) return false;
  return nameStartsWith(model, stem);
}

/** The files that are a model or its first part, and not a projector, a draft or the like. */
export function ggufModels(paths: string[]): string[] {
  const isModel = (path: string): boolean => /\.gguf$/i.test(path) && !isCompanion(path);
  const models = paths.filter((path) => isModel(path) && !/-(?!00001)\d{5}-of-\d{5}\.gguf$/i.test(path));
  return models.filter(
    (path) => !models.some((model) => isNamedAsDraftOf(model, path) || isInMtpFolderOf(model, path)),
  );
}

/** As a whole word, so that F16 does not match BF16, nor Q4_K Q4_K_M. */
function hasWord(path: string, word: string): boolean {
  return new RegExp(`(^|[-./_])${word.replace(/\W/g, '\\$&')}[-./]`, 'i').test(path);
}

/** The last in the path, since a name such as `m-BF16-Q4_K_M.gguf` has the type of its source first. */
export function quantOf(path: string): string | undefined {
  return [...path.matchAll(quantName)].at(-1)?.[1];
}

/**
 * The files of one kind in the model's folder, the nearest to it in bits for each weight first. Then come those at the
 * top, where a repository with a folder for each quant keeps them.
 */
function companions(model: string, kind: RegExp, paths: string[]): string[] {
  const folders = new Set([model.slice(0, model.lastIndexOf('/') + 1), '']);
  const bitsOf = (path: string): number => Number(/\d+/.exec(quantOf(path) ?? path)?.[0] ?? 16);
  const distance = (path: string): number => Math.abs(bitsOf(path) - bitsOf(model));
  return [...folders].flatMap((folder) =>
    paths
      .filter((path) => path !== model && path.startsWith(folder) && kind.test(path.slice(folder.length)))
      .sort((a, b) => distance(a) - distance(b) || a.localeCompare(b)),
  );
}

export function draftsBeside(model: string, paths: string[]): string[] {
  const found = [
    companions(model, /^dflash2?-[^/]*\.gguf$/i, paths),
    companions(model, /^dspark-[^/]*\.gguf$/i, paths),
    companions(model, /^[^/]*$/, paths).filter((path) => isNamedAsDraftOf(model, path)),
    companions(model, /^mtp-[^/]*\.gguf$/i, paths),
  ];
  return [...new Set(found.flat())];
}

export function projectorsBeside(model: string, paths: string[]): string[] {
  return companions(model, /^[^/]*mmproj[^/]*\.gguf$/i, paths);
}

function findQuant(models: string[], quant: string): string | undefined {
  const isExactly = (path: string): boolean => quantOf(path)?.toLowerCase() === quant.toLowerCase();
  return models.find(isExactly) ?? models.find((path) => hasWord(path, quant));
}

function findPreferred(models: string[]): string | undefined {
  const first = (kind: RegExp): string | undefined =>
    models.find((path) => kind.test(quantOf(path)?.toUpperCase() ?? ''));
  return preferredQuants.map(first).find(Boolean) ?? models[0];
}

/** All parts of the chosen model, or undefined if there is no GGUF to choose. */
export function chooseGguf(paths: string[], quant: string | undefined): [string, ...string[]] | undefined {
  const models = ggufModels(paths);
  const chosen = quant ? findQuant(models, quant) : findPreferred(models);
  if (chosen !== undefined) return partPaths(chosen);
  if (quant === undefined) return undefined;
  if (models.length === 0) throw new CheckpointError(`the repository has no GGUF model; leave out ":${quant}"`);
  const choices = [...new Set(models.map((path) => quantOf(path) ?? path))].join(', ');
  throw new CheckpointError(`no GGUF file matches ${quote(quant)}; the choices are ${choices}`);
}

/** All parts of the model that has this file. The file's folder may be left out. */
export function chooseGgufFile(paths: string[], file: string): [string, ...string[]] {
  const ending = `/${file.toLowerCase()}`;
  const matches = paths.includes(file) ? [file] : paths.filter((path) => `/${path.toLowerCase()}`.endsWith(ending));
  if (matches.length > 1) throw new CheckpointError(`several files have that name: ${matches.join(', ')}`);
  if (matches[0] !== undefined) return partPaths(matches[0]);
  const choices = ggufModels(paths).join(', ');
  throw new CheckpointError(`the repository has no file ${quote(file)}${choices && `; the choices are ${choices}`}`);
}
