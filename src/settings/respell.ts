/**
 * Makes a message name flags as the user's command spells them. Our own messages, the engine's included, are written
 * in the spelling of `serve`.
 */
import { SERVE_FLAGS, WORKER_FLAGS } from './flags.js';

export type Respell = (message: string) => string;

/** `serve` sets this variable for its worker, whose arguments are fixed. The worker's user then typed `serve`'s flags. */
export const UNDER_SERVE = 'REKINDLE_UNDER_SERVE';

/** A flag that is a word by itself, and so no part of a path. Text in double quotes is matched only to be skipped. */
const FLAG_OR_QUOTE = /"[^"]*"|(?<![^\s('`])--[\w-]+(?:=true|=false)?(?=[\s,;:)'`]|\.?$|\.\s)/g;

function spellings(): Array<[serve: string, worker: string]> {
  return SERVE_FLAGS.flatMap(({ name, long, value }): Array<[string, string]> => {
    const worker = WORKER_FLAGS.find((flag) => flag.name === name)?.long;
    if (!worker) return [];
    if (value) return [[long, worker]];
    // Of two pairs with one key, the map keeps the later.
    return [
      [long, `${worker}=true`],
      [long.replace('--', '--no-'), `${worker}=false`],
      [long, worker],
    ];
  });
}

/** A flag that is a word in one of the `settings`, as in `my --kv-type test.gguf`, may be a file's name and stays. */
export function respeller(command: 'serve' | 'worker', settings: object): Respell {
  const words = new Map(
    spellings().map(([serve, worker]) => (command === 'serve' ? [worker, serve] : [serve, worker])),
  );
  const values = Object.values(settings).join(' ').replace(/[/."]/g, ' ');
  for (const word of values.match(FLAG_OR_QUOTE) ?? []) words.delete(word);
  return (message) => message.replace(FLAG_OR_QUOTE, (word) => words.get(word) ?? word);
}
