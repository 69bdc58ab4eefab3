/** Reads `--models FILE`. Its keys are flags of the table of settings, so values are checked as on the command line. */
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { isRecord } from '../../models/settings.js';
import { parseJsonObject, readText } from '../checkpoint/files.js';
import { defaultOf, type Flag, SERVE_FLAGS } from '../settings/flags.js';
import { MODEL_FLAGS } from '../settings/scopes.js';
import type { ServeSettings } from '../settings/types.js';
import { messageOf } from '../turn/errors.js';
import { nearestNames } from './names.js';
import { targetOf } from './stores/findings.js';

export interface Section {
  name: string;
  /** Absolute if it is on the disk. Otherwise it may be the name of another entry. */
  path?: string;
  aliases: string[];
  isPinned: boolean;
  settings: Partial<ServeSettings>;
  /** With a fault the model is not served, since it would run with other settings than were asked for. */
  faults: string[];
}

export interface SettingsFile {
  path: string;
  /** Of the section `*`. */
  forAll: Partial<ServeSettings>;
  sections: Section[];
  /** Those that belong to no model. What they concern is left out. */
  faults: string[];
}

const OWN_KEYS = ['path', 'aliases', 'pin'];
const keyOf = ({ long }: Flag): string => long.slice('--'.length);

/** No shell has expanded a tilde, and the server may run in any folder. */
function pathFrom(folder: string, text: string): string {
  return resolve(folder, text.replace(/^~(?=\/|$)/, homedir));
}

function pathOrName(folder: string, text: string): string {
  return targetOf(pathFrom(folder, text)) ? pathFrom(folder, text) : text;
}

function booleanOf(value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw new Error('It must be true or false.');
}

function parsedValue(flag: Flag, value: unknown, folder: string): unknown {
  if (value === null) return defaultOf(flag);
  if (!flag.value) return booleanOf(value);
  const [kind, syntax] = flag.value;
  let text = kind === 'json' && isRecord(value) ? JSON.stringify(value) : value;
  if (kind === 'sizes' && Array.isArray(value)) text = value.join();
  if (typeof text !== 'string' && typeof text !== 'number') throw new Error('It must be a string or a number.');
  if (Array.isArray(syntax)) {
    if (syntax.includes(`${text}`.toLowerCase())) return `${text}`.toLowerCase();
    throw new Error(`It must be one of ${syntax.join(', ')}.`);
  }
  const parsed = typeof syntax === 'function' ? syntax(`${text}`) : `${text}`;
  if (kind === 'file' || kind === 'folder') return pathFrom(folder, `${parsed}`);
  return kind === 'model' || kind === 'source' ? pathOrName(folder, `${parsed}`) : parsed;
}

function settingOf(key: string, value: unknown, folder: string): Partial<ServeSettings> {
  const flag = MODEL_FLAGS.find((each) => keyOf(each) === key);
  if (flag) return { [flag.name]: parsedValue(flag, value, folder) };
  const negated = MODEL_FLAGS.find((each) => each.off && `no-${keyOf(each)}` === key);
  if (negated) return { [negated.name]: !booleanOf(value) };
  if (OWN_KEYS.includes(key)) throw new Error('It belongs in the section of one model.');
  if (SERVE_FLAGS.some((each) => keyOf(each) === key)) throw new Error('It can only be given on the command line.');
  throw new Error(
    `There is no such key. The nearest is "${nearestNames(key, [...OWN_KEYS, ...MODEL_FLAGS.map(keyOf)])[0]}".`,
  );
}

function readOwnKey(section: Section, key: string, value: unknown, folder: string): void {
  const isName = (text: unknown): text is string => typeof text === 'string' && text.trim() !== '';
  if (key === 'pin') section.isPinned = booleanOf(value);
  else if (key === 'path' && isName(value)) section.path = pathOrName(folder, value);
  else if (key === 'aliases' && Array.isArray(value) && value.every(isName)) section.aliases = value;
  else throw new Error(key === 'path' ? 'It must be a string.' : 'It must be a list of names.');
}

function readSection(name: string, members: unknown, path: string): Section {
  const section: Section = { name, aliases: [], isPinned: false, settings: {}, faults: [] };
  if (!isRecord(members)) return { ...section, faults: [`"${name}" in ${path} is not an object.`] };
  for (const [key, value] of Object.entries(members)) {
    try {
      if (name !== '*' && OWN_KEYS.includes(key)) readOwnKey(section, key, value, dirname(path));
      else Object.assign(section.settings, settingOf(key, value, dirname(path)));
    } catch (error) {
      section.faults.push(`The key "${key}" of "${name}" in ${path} is wrong. ${messageOf(error)}`);
    }
  }
  return section;
}

/** Throws only if the file cannot be read at all. */
export function readSettingsFile(typedPath: string): SettingsFile {
  const path = resolve(typedPath);
  const text = readText(path);
  let sections: Section[];
  try {
    sections = Object.entries(parseJsonObject(text, path)).map(([name, members]) => readSection(name, members, path));
  } catch (error) {
    return { path, forAll: {}, sections: [], faults: [`${messageOf(error)}, so none of its settings hold.`] };
  }
  const { settings: forAll = {}, faults = [] } = sections.find(({ name }) => name === '*') ?? {};
  return { path, forAll, faults, sections: sections.filter(({ name }) => name !== '*') };
}
