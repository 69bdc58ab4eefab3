import { Command } from 'commander';
import { SERVE_FLAGS } from '../settings/flags.js';
import { refuseGpuFlagsOnCpu } from '../settings/gpu.js';
import { CHECKPOINT_SETTINGS } from '../settings/scopes.js';
import type { ServeSettings } from '../settings/types.js';
import { type HelpPage, withHelp } from './help.js';
import { answerLlamaFlags, optionsOf } from './options.js';
import { STARTER_MODEL } from './serve/starter.js';

const HELP: HelpPage = {
  common: '--library --model-id --host --port --api-key --device --threads --max-context --kv-memory'.split(' '),
  examples: [
    ['serve HuggingFaceTB/SmolLM3-3B', 'downloads it if it is missing'],
    ['serve model.gguf --max-context 32k'],
    ['serve --library --port 11434', "all your models, on Ollama's port"],
  ],
};

/** A flag that would have no effect is a mistake that the user should hear of. */
function refuseIdleFlags(command: Command, isLibrary: boolean, hasModel: boolean): void {
  const given = (names: string[]): string | undefined =>
    SERVE_FLAGS.find(({ name }) => names.includes(name) && command.getOptionValueSource(name) === 'cli')?.long;
  const ofLibrary = isLibrary ? undefined : given(['maxLoaded', 'keepAlive', 'allowPull']);
  if (ofLibrary) command.error(`${ofLibrary} needs --library`);
  const ofModel = isLibrary && !hasModel ? given(['modelId', ...CHECKPOINT_SETTINGS]) : undefined;
  if (ofModel) command.error(`${ofModel} is for one model: name MODEL, or put the setting in a --models file`);
}

export function serveCommand(): Command {
  const command = new Command('serve')
    .description('serve models over the APIs of OpenAI, Anthropic and Ollama')
    .argument(
      '[MODEL]',
      `a .gguf file, a Hugging Face folder, owner/repo[:QUANT] or a URL on the hub (default: ${STARTER_MODEL})`,
    )
    .action(async (model: string | undefined, flags: ServeSettings): Promise<void> => {
      if (model !== undefined && flags.modelPath !== undefined && model !== flags.modelPath) {
        command.error('MODEL and --model-path name different models');
      }
      flags.library ||= flags.models !== undefined || flags.modelsDir !== undefined;
      refuseIdleFlags(command, flags.library, (model ?? flags.modelPath) !== undefined);
      refuseGpuFlagsOnCpu(flags);
      const { runServer } = await import('./serve/run.js');
      await runServer(model ?? flags.modelPath, flags);
    });
  for (const flag of SERVE_FLAGS) {
    for (const option of optionsOf(flag)) command.addOption(option.helpGroup(`${flag.group}:`));
  }
  return withHelp(answerLlamaFlags(command), HELP);
}
