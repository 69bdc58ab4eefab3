import { Command, Option } from 'commander';
import { decimal, integer, nonEmpty } from '../settings/values.js';
import { REASONING_EFFORTS } from '../turn/conversation.js';
import type { ChatFlags } from './chat/run.js';
import { writeOneLine } from './options.js';

export function chatCommand(): Command {
  return new Command('chat')
    .description("talk to a running server, and see its reasoning, its calls and each turn's timings")
    .option('--url <url>', 'the server', nonEmpty, 'http://127.0.0.1:8000')
    .addOption(new Option('--uds <path>', "the server's Unix socket").conflicts('url'))
    .option('--api-key <key>', "the server's key (default: REKINDLE_API_KEY)")
    .option('--system <text>', 'a system message')
    .option('--tools <file>', 'a JSON list of tools, as in a request; you type their results')
    .option('--session <id>', 'a session id (default: a new one, deleted at the end)')
    .option('--temperature <number>', "default: the model's", decimal(0, 2))
    .option('--max-tokens <count>', 'the longest reply', integer(1))
    .addOption(new Option('--reasoning-effort <level>', 'how much the model thinks').choices(REASONING_EFFORTS))
    .configureOutput({ outputError: writeOneLine })
    .action(async (flags: ChatFlags): Promise<void> => {
      const { runChat } = await import('./chat/run.js');
      await runChat(flags);
    });
}
