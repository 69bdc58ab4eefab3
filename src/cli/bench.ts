import { Command, Option } from 'commander';
import { BENCH_FLAGS } from '../settings/flags.js';
import { refuseGpuFlagsOnCpu } from '../settings/gpu.js';
import { httpUrl, integer, tokenCount } from '../settings/values.js';
import type { BenchFlags } from './bench/run.js';
import type { Target } from './client.js';
import { withHelp } from './help.js';
import { BENCH_ANSWERS } from './llama-flags.js';
import { answerLlamaFlags, optionsOf } from './options.js';
import { addKeyOption } from './server-options.js';

function listOf(item: (text: string) => number): (text: string) => number[] {
  return (text) => text.split(',').map(item);
}

export function benchCommand(): Command {
  const command: Command = new Command('bench')
    .description("measure a model's speed, in the engine or on any OpenAI server")
    .argument('[model]', 'a .gguf file, a Hugging Face folder or owner/repo[:QUANT]; with --url, its name there')
    .option('--url <url>', 'time this server, and not the engine', httpUrl)
    .option('--depths <tokens,...>', 'how much context lies before each test', listOf(tokenCount(0)), [0])
    .option('--widths <requests,...>', 'how many requests decode at once', listOf(integer(1, 64)), [1, 4, 8])
    .option('--prefill <tokens>', 'the length of the prompt that is timed; 0 for none', tokenCount(0), 512)
    .option('--decode <tokens>', 'how many tokens each request generates', tokenCount(2), 32)
    .option('--runs <count>', 'each figure is the median of this many runs', integer(1), 3)
    .option('--text <file>', 'take the prompts from this text (default: random tokens)')
    .addOption(new Option('--speculate', 'decode with drafts, and count them').default(false).conflicts('url'))
    .option('--json', 'print JSON in place of the table', false)
    .action(async (model: string | undefined, flags: BenchFlags & Target): Promise<void> => {
      if (flags.url !== undefined) return (await import('./bench/server.js')).benchServer(model, flags);
      if (model === undefined) return command.error('name a model, or a server with --url');
      if (flags.apiKey !== undefined) return command.error('--api-key needs --url');
      refuseGpuFlagsOnCpu(flags);
      const { runBench } = await import('./bench/run.js');
      await runBench(model, flags);
    });
  for (const flag of BENCH_FLAGS) {
    const implied = flag.group === 'Speculation' ? { speculate: true } : {};
    for (const option of optionsOf(flag)) command.addOption(option.implies(implied).conflicts('url'));
  }
  return withHelp(answerLlamaFlags(addKeyOption(command), { answers: BENCH_ANSWERS }), {
    common: '--url --depths --widths --prefill --decode --runs --threads --json'.split(' '),
    examples: [
      ['bench model.gguf --depths 0,4096', 'the engine alone'],
      ['bench --url http://127.0.0.1:8080', "a server's first model"],
    ],
  });
}
