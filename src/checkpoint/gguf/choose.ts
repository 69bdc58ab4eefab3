/** Picks a model among the GGUF files of a repository. */
import { CheckpointError, quote } from '../../../models/error.js';
import { partPaths } from './split.js';

const companionName = /mmproj|dflash-|dspark-|eagle3-|mtp-|imatrix/i;
const preferredQuants = ['Q4_K_M', 'Q8_0'];

/** The files that are a model or its first part, and not a projector, a draft or the like. */
export function ggufModels(paths: string[]): string[] {
  const isModel = (path: string): boolean =>
    /\.gguf$/i.test(path) && !companionName.test(path.slice(path.lastIndexOf('/') + 1));
  return paths.filter((path) => isModel(path) && !/-(?!00001)\d{5}-of-\d{5}\.gguf$/i.test(path));
}

/** As a whole word, so that F16 does not match BF16. */
function hasQuant(path: string, quant: string): boolean {
  return new RegExp(`(^|[-./])${quant.replace(/\W/g, '\\$&')}[-./]`, 'i').test(path);
}

function quantOf(path: string): string {
  return /(?:^|[-./])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?\d\d|MXFP4\w*))[-./]/i.exec(path)?.[1] ?? path;
}

/**
 * The files of one kind in the model's folder, the nearest to it in bits for each weight first. Then come those at the
 * top, where a repository with a folder for each quant keeps them.
 */
function companions(model: string, kind: RegExp, paths: string[]): string[] {
  const folders = new Set([model.slice(0, model.lastIndexOf('/') + 1), '']);
  const bitsOf = (path: string): number => Number(/\d+/.exec(quantOf(path))?.[0] ?? 16);
  const distance = (path: string): number => Math.abs(bitsOf(path) - bitsOf(model));
  return [...folders].flatMap((folder) =>
    paths
      .filter((path) => path !== model && path.startsWith(folder) && kind.test(path.slice(folder.length)))
      .sort((a, b) => distance(a) - distance(b) || a.localeCompare(b)),
  );
}

export function draftsBeside(model: string, paths: string[]): string[] {
  return [/^dflash-[^/]*\.gguf$/i, /^mtp-[^/]*\.gguf$/i].flatMap((kind) => companions(model, kind, paths));
}

export function projectorsBeside(model: string, paths: string[]): string[] {
  return companions(model, /^[^/]*mmproj[^/]*\.gguf$/i, paths);
}

/** All parts of the chosen model, or undefined if there is no GGUF to choose. */
export function chooseGguf(paths: string[], quant: string | undefined): [string, ...string[]] | undefined {
  const models = ggufModels(paths);
  const find = (wanted: string): string | undefined => models.find((path) => hasQuant(path, wanted));
  const chosen = quant ? find(quant) : (preferredQuants.map(find).find(Boolean) ?? models[0]);
  if (chosen !== undefined) return partPaths(chosen);
  if (quant === undefined) return undefined;
  if (models.length === 0) throw new CheckpointError(`the repository has no GGUF model; leave out ":${quant}"`);
  const choices = [...new Set(models.map(quantOf))].join(', ');
  throw new CheckpointError(`no GGUF file matches ${quote(quant)}; the choices are ${choices}`);
}
