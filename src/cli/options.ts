/** Makes commander's options from the table of settings. */
import { type Command, Option } from 'commander';
import { defaultOf, type Flag } from '../settings/flags.js';
import { answerTo, SERVER_ANSWERS } from './llama-flags.js';

const plain = (markdown: string): string => markdown.replace(/\[(.*?)\]\(.*?\)/g, '$1').replaceAll('`', '');

/** A choice is taken in any case, since a quant is spelled `Q8_0` in the names of files. */
function takeChoices(option: Option, choices: readonly string[]): void {
  const check = option.choices(choices).parseArg;
  option.argParser((text, earlier) => check?.(text.toLowerCase(), earlier));
}

function mainOption(flag: Flag, help: string): Option {
  const [valueName, syntax] = flag.value ?? [];
  const option = new Option(valueName ? `${flag.long} <${valueName}>` : flag.long, plain(help));
  if (typeof syntax === 'function') option.argParser(syntax);
  else if (syntax) takeChoices(option, syntax);
  // `serve` leaves some defaults to the worker, and only shows them.
  const shown = [flag.default ?? (flag.defaultHelp ? undefined : flag.worker?.default), flag.defaultHelp];
  const defaultHelp = plain(shown.filter((part) => part !== undefined).join(', '));
  if (flag.default !== undefined) option.default(defaultOf(flag), defaultHelp);
  else if (defaultHelp) option.description += ` (default: ${defaultHelp})`;
  return option.makeOptionMandatory(flag.required ?? false).conflicts([...(flag.conflicts ?? [])]);
}

/** A switch can have two options: `--name` and `--no-name`. */
export function optionsOf(flag: Flag): Option[] {
  const options = flag.help ? [mainOption(flag, flag.help)] : [];
  if (flag.off && !flag.value) options.push(new Option(flag.long.replace('--', '--no-'), plain(flag.off)));
  return options;
}

/** Commander puts its "Did you mean" on a second line. */
export function writeOneLine(text: string, write: (line: string) => void, program = 'rekindle'): void {
  const cause = text.replace(/^error: /, '').trim();
  write(`${program}: ${cause.replaceAll('\n', ' ')}\n`);
}

interface ErrorHints {
  /** Answers that come before those for `llama-server`. */
  answers?: Record<string, string>;
  /** Follows the error for any unknown flag. */
  afterUnknown?: string;
}

/** Writes a command's errors on one line, and answers a flag of llama.cpp's with what to use here. */
export function answerLlamaFlags(command: Command, { answers = {}, afterUnknown = '' }: ErrorHints = {}): Command {
  function explained(text: string): string {
    const [, flag] = /^error: unknown option '([^=']*)/.exec(text) ?? [];
    if (flag === undefined) return text;
    const ours = command.options.map(({ long }) => `${long}`);
    const answer = answerTo(flag, ours, answers, SERVER_ANSWERS);
    return (answer ? `unknown option '${flag}'. It is llama.cpp's: ${answer}` : text.trim()) + afterUnknown;
  }
  return command.configureOutput({ outputError: (text, write) => writeOneLine(explained(text), write) });
}
