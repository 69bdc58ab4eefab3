import { Command } from 'commander';
import { SERVE_DEFAULTS, SERVE_FLAGS } from '../settings/flags.js';
import { refuseGpuFlagsOnCpu } from '../settings/gpu.js';
import { MODEL_FLAGS } from '../settings/scopes.js';
import { byteSize, nonEmpty } from '../settings/values.js';
import type { FitFlags } from './fit/run.js';
import { withHelp } from './help.js';
import { answerLlamaFlags, optionsOf } from './options.js';

/** Those that reach the worker, and those that say where a model's own settings are. */
const FIT_FLAGS = SERVE_FLAGS.filter(
  (flag) => (flag.worker && MODEL_FLAGS.includes(flag)) || ['library', 'models', 'modelsDir'].includes(flag.name),
);

const CARDS_HELP = {
  help: 'plan for cards with this much free, such as `16GiB` or `24GiB,12GiB`',
  defaultHelp: "this machine's",
};

export function fitCommand(): Command {
  const command = new Command('fit')
    .summary('show whether a model fits, and where')
    .description('show where "serve" would put a model, from its headers alone')
    .argument(
      '<MODEL>',
      'a name that "list" shows, a .gguf file, a Hugging Face folder or owner/repo[:QUANT]',
      nonEmpty,
    )
    .option('--memory <size>', "plan for this much free main memory (default: this machine's)", byteSize)
    .option('--json', 'print JSON')
    .action(async (model: string, flags: FitFlags): Promise<void> => {
      refuseGpuFlagsOnCpu(flags);
      const library = flags.library || flags.models !== undefined || flags.modelsDir !== undefined;
      const { runFit } = await import('./fit/run.js');
      await runFit(model, { ...SERVE_DEFAULTS, ...flags, library });
    });
  for (const flag of FIT_FLAGS) {
    const shown = flag.name === 'gpuMemory' ? { ...flag, ...CARDS_HELP } : flag;
    for (const option of optionsOf(shown)) command.addOption(option.helpGroup(`${flag.group}:`));
  }
  return withHelp(answerLlamaFlags(command), {
    common: '--gpu-memory --memory --max-context --kv-type --no-spill --json'.split(' '),
    examples: [
      ['fit owner/repo-GGUF', 'which quants fit this machine'],
      ['fit model.gguf --gpu-memory 16GiB --memory 32GiB', 'another machine'],
    ],
  });
}
