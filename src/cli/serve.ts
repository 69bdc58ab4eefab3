import { Command } from 'commander';
import { SERVE_FLAGS } from '../settings/flags.js';
import type { ServeSettings } from '../settings/types.js';
import { optionsOf, writeOneLine } from './options.js';
import { STARTER_MODEL } from './serve/starter.js';

export function serveCommand(): Command {
  const command = new Command('serve')
    .description('serve a model to OpenAI clients')
    .argument(
      '[MODEL]',
      `a .gguf file, a Hugging Face folder, owner/repo[:QUANT] or a URL on the hub (default: ${STARTER_MODEL})`,
    )
    .configureOutput({ outputError: writeOneLine })
    .action(async (model: string | undefined, flags: ServeSettings): Promise<void> => {
      if (model !== undefined && flags.modelPath !== undefined && model !== flags.modelPath) {
        command.error('MODEL and --model-path name different models');
      }
      const { runServer } = await import('./serve/run.js');
      await runServer(model ?? flags.modelPath, flags);
    });
  for (const flag of SERVE_FLAGS) {
    for (const option of optionsOf(flag)) command.addOption(option.helpGroup(`${flag.group}:`));
  }
  return command;
}
