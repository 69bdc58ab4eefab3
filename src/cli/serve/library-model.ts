/** How a library finds MODEL, and the settings that it loads a model with. */
import { statIfPresent } from '../../checkpoint/files.js';
import type { Catalog } from '../../library/catalog.js';
import type { ListedModel } from '../../library/details.js';
import { type ModelEntry, namesOf } from '../../library/entry.js';
import { matchName } from '../../library/names.js';
import type { ServeSettings } from '../../settings/types.js';

/** What is on the disk wins, as without a library. An entry's name comes next, so that nothing is downloaded twice. */
export function entryNamed(catalog: Catalog, typed: string): ModelEntry | undefined {
  const known = statIfPresent(typed) ? undefined : matchName(typed, catalog.scan().entries, namesOf);
  const isUsable = known && (known.problem === undefined || ['settings', 'ollama'].includes(known.source));
  return isUsable ? known : undefined;
}

/** The settings with which a model loads, and a note for each way in which they fall short of those given. */
export function fitted(given: ServeSettings, model: ListedModel): { settings: ServeSettings; changes: string[] } {
  const { name, context, projector, visionNote } = model;
  const settings = { ...given };
  const changes = visionNote === undefined ? [] : [`${name} is served, but ${visionNote}`];
  if (visionNote === undefined && !given.textOnly) settings.mmprojPath ??= projector;
  if (given.maxContext && context > 0 && context < given.maxContext) {
    settings.maxContext = context;
    changes.push(
      `--max-context ${given.maxContext} is cut to the ${context} tokens that ${name} was trained for. ` +
        'Only its own max-context in a --models file goes past that.',
    );
  }
  return { settings, changes };
}
