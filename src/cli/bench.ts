import { Command, Option } from 'commander';
import type { BenchFlags } from './bench/run.js';
import { byteSize, integer } from './flag-values.js';

function listOf(item: (text: string) => number): (text: string) => number[] {
  return (text) => text.split(',').map(item);
}

export function benchCommand(): Command {
  return new Command('bench')
    .description("measure a model's speed in the engine, with no server")
    .argument('<model>', 'a .gguf file, a Hugging Face folder, or a hub name with an optional :QUANT')
    .option('--depths <tokens,...>', 'how much context lies before each test', listOf(integer(0)), [0])
    .option('--widths <requests,...>', 'how many requests decode at once', listOf(integer(1, 64)), [1, 4, 8])
    .option('--prefill <tokens>', 'the length of the prompt that is timed; 0 for none', integer(0), 512)
    .option('--decode <tokens>', 'how many tokens each request generates', integer(2), 32)
    .option('--runs <count>', 'each figure is the median of this many runs', integer(1), 3)
    .option('--text <file>', 'take the prompts from this text (default: random tokens)')
    .option('--speculate', 'decode with drafts, and count them', false)
    .addOption(new Option('--draft-path <model>', 'a smaller model or a DFlash draft').implies({ speculate: true }))
    .addOption(
      new Option('--draft-length <count>', 'guesses in every step (default: as many as pay)')
        .argParser(integer(1, 63))
        .implies({ speculate: true }),
    )
    .option('--json', 'print JSON in place of the table', false)
    .addOption(new Option('--device <device>', 'where the model runs').choices(['auto', 'cpu', 'cuda']).default('auto'))
    .option('--threads <count>', 'engine threads (default: from the CPU affinity and cgroup quota)', integer(1, 1024))
    .addOption(new Option('--quantize <type>', "for a folder's float matrices").choices(['q8_0', 'q4_0', 'none']))
    .option('--kv-memory <bytes>', 'the budget of KV (default: from the free memory)', byteSize)
    .addOption(new Option('--kv-type <type>', 'how keys and values are kept').choices(['f16', 'q8_0']).default('f16'))
    .action(async (model: string, flags: BenchFlags): Promise<void> => {
      const { runBench } = await import('./bench/run.js');
      await runBench(model, flags);
    });
}
