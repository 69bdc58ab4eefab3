import { formatBytes } from '../../checkpoint/progress.js';
import { Catalog } from '../../library/catalog.js';
import { describeEntry, type ListedModel } from '../../library/details.js';
import { printable } from '../../printable.js';
import { SERVE_DEFAULTS } from '../../settings/flags.js';
import type { ServeSettings } from '../../settings/types.js';
import { printTable } from './table.js';

type ListFlags = Pick<ServeSettings, 'models' | 'modelsDir'> & { json?: boolean };

function noteOf({ problem, template, aliases, settings, visionNote }: ListedModel): string {
  if (problem !== undefined) return `cannot be served: ${problem}`;
  const lacksTemplate = template === undefined && !settings.hfTokenizer && !settings.allowChatmlFallback;
  const notes = [
    aliases.length > 0 && `also ${aliases.join(', ')}`,
    visionNote,
    lacksTemplate && 'no Jinja template, so chat needs chat-template or hf-tokenizer',
  ];
  return notes.filter(Boolean).join('; ');
}

function rowOf(model: ListedModel): string[] {
  const { name, bytes, quantization, context, source } = model;
  return [name, formatBytes(bytes), quantization, context ? `${context}` : '', source, noteOf(model)];
}

function jsonOf(model: ListedModel): object {
  const { name, aliases, source, path, bytes, family, quantization, context, capabilities, problem = null } = model;
  return { name, aliases, source, path, bytes, family, quantization, context, capabilities, problem };
}

export function listModels({ json, ...flags }: ListFlags): void {
  const catalog = new Catalog({ ...SERVE_DEFAULTS, ...flags }, process.env);
  const { entries, hidden, problems } = catalog.scan();
  const models = [...entries, ...hidden].map((entry) => {
    const settings = catalog.settingsOf(entry);
    return { ...describeEntry(entry, settings), settings };
  });
  if (json) process.stdout.write(`${JSON.stringify(models.map(jsonOf), null, 2)}\n`);
  else printTable([['NAME', 'SIZE', 'WEIGHTS', 'CONTEXT', 'STORE', 'NOTE'], ...models.map(rowOf)]);
  if (models.length === 0)
    problems.push('no models were found: "rekindle pull" downloads one, and --models-dir adds a folder');
  for (const problem of problems) process.stderr.write(`rekindle: ${printable(problem)}\n`);
}
