import { Argument, Command } from 'commander';
import { httpUrl, nonEmpty } from '../settings/values.js';
import { withHelp } from './help.js';
import { AGENTS, type AgentName } from './launch/agents.js';
import type { LaunchFlags } from './launch/run.js';
import { answerLlamaFlags } from './options.js';
import { addKeyOption, addOwnServerOptions } from './server-options.js';

export function launchCommand(): Command {
  const command: Command = new Command('launch')
    .description('start a coding agent on one of your models')
    .usage('[options] <AGENT> [-- ARGS...]')
    .addArgument(new Argument('<AGENT>', 'an agent that you have installed').choices(Object.keys(AGENTS)))
    .argument('[ARGS...]', "the agent's own arguments")
    .option('--model <model>', 'as for "run"; without --url, a server runs for as long as the agent does', nonEmpty)
    .option('--url <url>', 'a running server (default without --model: http://127.0.0.1:8000)', httpUrl)
    .option('--print', "print the agent's command line, and do not run it");
  const args = addOwnServerOptions(addKeyOption(command));
  command.action(async (agent: AgentName, agentArgs: string[], flags: LaunchFlags): Promise<void> => {
    const { model, url } = flags;
    if (model === undefined && args[0]) command.error(`${args[0].split('=')[0]} needs --model`);
    const { runAgent } = await import('./launch/run.js');
    await runAgent(agent, agentArgs, model && !url ? { ...flags, own: { model, args } } : flags);
  });
  const hints = {
    answers: { '-m -hf -hfr --hf-repo -hff --hf-file -mu --model-url': 'use --model' },
    afterUnknown: ". The agent's own flags go after --",
  };
  return withHelp(answerLlamaFlags(command, hints), {
    common: '--model --url --api-key --print --max-context --models-dir'.split(' '),
    examples: [
      ['launch pi --model HuggingFaceTB/SmolLM3-3B'],
      ['launch claude -- --continue', 'on a running server'],
      ['launch codex --url http://127.0.0.1:11434 --print'],
    ],
  });
}
