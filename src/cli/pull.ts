import { Command } from 'commander';

export function pullCommand(): Command {
  return new Command('pull')
    .description('download a model, or update and verify one in the cache, and print its path')
    .argument('<model>', 'a hub name: owner/repo or owner/repo:QUANT')
    .action(async (model: string): Promise<void> => {
      const { progressPrinter, resolveModel } = await import('../checkpoint/resolve.js');
      const { path } = await resolveModel(model, { refresh: true, onProgress: progressPrinter() });
      process.stdout.write(`${path}\n`);
    });
}
