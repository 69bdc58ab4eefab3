/** How files and their like stand in a prompt. */
import type { GivenFile } from '../conversation.js';

/** Tags show the model where a text from elsewhere starts and ends. Absent attributes are left out. */
export function tagsOf(tag: string, attributes: Record<string, string | null | undefined>): [string, string] {
  const written = Object.entries(attributes).map(([name, value]) => (value ? ` ${name}=${JSON.stringify(value)}` : ''));
  return [`<${tag}${written.join('')}>`, `</${tag}>`];
}

export function framed({ name }: GivenFile, text: string): string {
  const [opening, closing] = tagsOf('file', { name });
  return `${opening}\n${text.trimEnd()}\n${closing}`;
}

export function noteFor({ noun, name }: GivenFile, cause: string): string {
  return `[The ${noun}${name ? ` ${JSON.stringify(name)}` : ''} was left out here, because ${cause}.]`;
}
