import { Command } from 'commander';
import { BENCH_FLAGS } from '../settings/flags.js';
import { integer, tokenCount } from '../settings/values.js';
import type { BenchFlags } from './bench/run.js';
import { optionsOf } from './options.js';

function listOf(item: (text: string) => number): (text: string) => number[] {
  return (text) => text.split(',').map(item);
}

export function benchCommand(): Command {
  const command = new Command('bench')
    .description("measure a model's speed in the engine, with no server")
    .argument('<model>', 'a .gguf file, a Hugging Face folder, or a hub name with an optional :QUANT')
    .option('--depths <tokens,...>', 'how much context lies before each test', listOf(tokenCount(0)), [0])
    .option('--widths <requests,...>', 'how many requests decode at once', listOf(integer(1, 64)), [1, 4, 8])
    .option('--prefill <tokens>', 'the length of the prompt that is timed; 0 for none', tokenCount(0), 512)
    .option('--decode <tokens>', 'how many tokens each request generates', tokenCount(2), 32)
    .option('--runs <count>', 'each figure is the median of this many runs', integer(1), 3)
    .option('--text <file>', 'take the prompts from this text (default: random tokens)')
    .option('--speculate', 'decode with drafts, and count them', false)
    .option('--json', 'print JSON in place of the table', false)
    .action(async (model: string, flags: BenchFlags): Promise<void> => {
      const { runBench } = await import('./bench/run.js');
      await runBench(model, flags);
    });
  for (const flag of BENCH_FLAGS) {
    const implied = flag.group === 'Speculation' ? { speculate: true } : {};
    for (const option of optionsOf(flag)) command.addOption(option.implies(implied));
  }
  return command;
}
