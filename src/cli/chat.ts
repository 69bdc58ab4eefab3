/** `chat` talks to a running server, and `run` starts one for itself. */
import { Command, Option } from 'commander';
import { decimal, integer, nonEmpty } from '../settings/values.js';
import { REASONING_EFFORTS } from '../turn/conversation.js';
import type { ChatFlags } from './chat/run.js';
import { withHelp } from './help.js';
import { answerLlamaFlags, writeOneLine } from './options.js';
import { addOwnServerOptions, addTargetOptions } from './server-options.js';

function addTurnOptions(command: Command): Command {
  return command
    .option('--system <text>', 'a system message')
    .option('--tools <file>', 'a JSON list of tools, as in a request; you type their results')
    .option('--session <id>', 'a session id (default: a new one, deleted at the end)')
    .option('--temperature <number>', "default: the model's", decimal(0, 2))
    .option('--max-tokens <count>', 'the longest reply', integer(1))
    .addOption(new Option('--reasoning-effort <level>', 'how much the model thinks').choices(REASONING_EFFORTS));
}

export function chatCommand(): Command {
  const command = new Command('chat')
    .description('talk to a running server')
    .argument('[PROMPT]', 'one question, after any piped input; - is the piped input alone')
    .option('--model <name>', "one of the server's models (default: the first that it lists)", nonEmpty)
    .configureOutput({ outputError: writeOneLine })
    .action(async (prompt: string | undefined, flags: ChatFlags): Promise<void> => {
      const { runChat } = await import('./chat/run.js');
      await runChat(prompt, flags);
    });
  return withHelp(addTurnOptions(addTargetOptions(command)), {
    examples: [
      ['chat'],
      ['chat --model qwen3:8b --system "Be brief."'],
      ['cat notes.md | rekindle chat "Sum this up."'],
    ],
  });
}

export function runCommand(): Command {
  const command = new Command('run')
    .description('chat with a model, or ask it one question')
    .argument(
      '<MODEL>',
      'a name that "list" shows, a .gguf file, a Hugging Face folder or owner/repo[:QUANT]',
      nonEmpty,
    )
    .argument('[PROMPT...]', 'one question, after any piped input');
  addTargetOptions(addTurnOptions(command), 'a running server that has MODEL (default: it starts one)');
  const args = addOwnServerOptions(command);
  command.action(async (model: string, words: string[], flags: ChatFlags): Promise<void> => {
    const { runChat, PIPED_ONLY } = await import('./chat/run.js');
    const piped = process.stdin.isTTY ? undefined : PIPED_ONLY;
    const server = (flags.url ?? flags.uds) ? { model } : { own: { model, args } };
    await runChat(words.length > 0 ? words.join(' ') : piped, { ...flags, ...server });
  });
  return withHelp(answerLlamaFlags(command), {
    common: '--system --temperature --max-tokens --no-think --max-context --models-dir --url'.split(' '),
    examples: [
      ['run HuggingFaceTB/SmolLM3-3B', 'a chat; /help lists its commands'],
      ['run qwen3:8b "Why is the sky blue?"', 'a model that Ollama has'],
      ['git diff | rekindle run model.gguf "Write a commit message."'],
    ],
  });
}
