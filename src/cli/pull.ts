import { Command } from 'commander';
import { withHelp } from './help.js';

interface PullFlags {
  embedding?: boolean;
  textOnly?: boolean;
}

async function pull(model: string, { embedding, textOnly }: PullFlags): Promise<string> {
  const { downloadPrinters, resolveEmbeddingModel, resolveModel } = await import('../checkpoint/resolve.js');
  const { OnlyEmbedsError } = await import('../checkpoint/embedding-model.js');
  const options = { ...downloadPrinters(), refresh: true, textOnly, mayBeDraft: true };
  try {
    if (!embedding) return (await resolveModel(model, options)).path;
  } catch (error) {
    if (!((error as Error).cause instanceof OnlyEmbedsError)) throw error;
  }
  return (await resolveEmbeddingModel(model, options)).path;
}

export function pullCommand(): Command {
  const command = new Command('pull')
    .summary('download a model')
    .description('download a model, or update and verify one in the cache, and print its path')
    .argument('<model>', 'owner/repo[@REVISION][:QUANT or :FILE.gguf], or a URL on the hub')
    .option('--text-only', "leave out a GGUF model's vision projector")
    .option('--embedding', 'take the ONNX embedding model of a repository that also holds a language model')
    .action(async (model: string, flags: PullFlags): Promise<void> => {
      process.stdout.write(`${await pull(model, flags)}\n`);
    });
  return withHelp(command, {
    examples: [['pull HuggingFaceTB/SmolLM3-3B'], ['pull owner/repo-GGUF:Q4_K_M', 'one quant']],
  });
}
