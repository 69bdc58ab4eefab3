/** A short `--help` with examples, and the whole list of flags behind `--help all`. */
import { type Command, Help, type Option } from 'commander';

export interface HelpPage {
  /** A command line without `rekindle`, and what it does. A line with a pipe is whole. */
  examples: Array<[line: string, effect?: string]>;
  /** The flags of the short help. Without it, that shows them all. */
  common?: string[];
}

function examplesText({ examples }: HelpPage): string {
  const lines = examples.map(([line]) => (line.includes('| rekindle') ? line : `rekindle ${line}`));
  const width = Math.max(...lines.map(({ length }, at) => (examples[at]?.[1] ? length : 0)));
  const rows = examples.map(([, effect], at) => (effect ? `${lines[at]?.padEnd(width)}  # ${effect}` : lines[at]));
  return `\nExamples:\n${rows.map((row) => `  ${row}\n`).join('')}`;
}

export function withHelp(command: Command, page: HelpPage): Command {
  const { common } = page;
  // The options stay visible to commander, which suggests only visible ones after a misspelling.
  function formatHelp(_: Command, helper: Help): string {
    const isShort = common !== undefined && command.args.at(-1) !== 'all';
    const isCommon = ({ long }: Option): boolean => common?.includes(`${long}`) ?? true;
    const short: Partial<Help> = {
      visibleOptions: () => helper.visibleOptions(command).filter(isCommon),
      groupItems: <T>(_all: T[], items: T[]) => new Map([['Options:', items]]),
    };
    if (!isShort) return Help.prototype.formatHelp.call(helper, command, helper) + examplesText(page);
    const shortHelper: Help = Object.assign(Object.create(helper), short);
    const more = `\nFor every flag: rekindle ${command.name()} --help all\n`;
    return Help.prototype.formatHelp.call(shortHelper, command, shortHelper) + examplesText(page) + more;
  }
  return command.configureHelp({ formatHelp });
}
