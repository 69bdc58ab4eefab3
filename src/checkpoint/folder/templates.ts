import { join } from 'node:path';
import { isRecord } from '../../../models/settings.js';
import { readOptionalSettings, readText, statIfPresent } from '../files.js';
import { normalTemplate } from '../reader.js';
import type { ChatTemplates } from '../types.js';

const defaultFile = 'chat_template.jinja';
const toolFile = 'additional_chat_templates/tool_use.jinja';
const jsonFiles = ['chat_template.json', 'tokenizer_config.json'];

export const templateFiles: string[] = [defaultFile, toolFile, ...jsonFiles];

/** A `chat_template` key holds one template, or a list of named ones. */
function templateInJson(path: string, name: string): string | undefined {
  const settings = readOptionalSettings(path);
  const value = settings.value('chat_template');
  if (!Array.isArray(value)) return name === 'default' ? settings.text('chat_template') : undefined;
  const template: unknown = value.filter(isRecord).find((entry) => entry.name === name)?.template;
  if (template === undefined || typeof template === 'string') return template;
  return settings.refuse('chat_template', `whose ${name} template is not a string`);
}

export function readFolderTemplates(folder: string): ChatTemplates {
  const fromFile = (file: string): string | undefined =>
    statIfPresent(join(folder, file)) && readText(join(folder, file));
  const fromJson = (name: string): string | undefined =>
    jsonFiles.map((file) => templateInJson(join(folder, file), name)).find(Boolean);
  const ownFile = fromFile(defaultFile);
  return {
    chatTemplate: normalTemplate(ownFile ?? fromJson('default')),
    // Template files replace every template in the JSON files, as in transformers.
    toolChatTemplate: normalTemplate(fromFile(toolFile) ?? (ownFile ? undefined : fromJson('tool_use'))),
  };
}
