/** `rekindle worker`. Its flags are spelled as ExecuTorch's worker spells them, so that one can replace the other. */
import { Command, InvalidArgumentError, Option } from 'commander';
import type { Quantize } from '../checkpoint/types.js';
import type { DeviceChoice, KvType } from '../worker/addon.js';
import { messageOf } from '../worker/errors.js';
import { Lifetime } from '../worker/lifetime.js';
import type { WorkerSettings } from '../worker/settings.js';
import { byteSize, byteSizeOrZero, integer } from './flag-values.js';

interface WorkerFlags {
  model_path: string;
  tokenizer_path?: string;
  max_sessions: number;
  warm_resume: boolean;
  bos_id: number;
  eos_id: number;
  artifact_mode: 'auto' | 'autoregressive' | 'dflash';
  dflash_block_length: number;
  dflash_n_draft: number;
  dflash_draft_argmax: boolean;
  cuda_graph: boolean;
  data_path?: string;
  max_image_bytes: number;
  pos_embed_path?: string;
  mmproj_path?: string;
  max_image_tokens?: number;
  max_image_pixels: number;
  embedding_model?: string;
  socket: string;
  device: DeviceChoice;
  threads?: number;
  quantize?: Quantize;
  kv_memory?: number;
  kv_dir?: string;
  kv_disk?: number;
  kv_type: KvType;
  max_context?: number;
  chunk_tokens?: number;
  max_waiting: number;
  speculate: boolean;
  draft_length?: number;
  draft_path?: string;
}

function boolean(text: string): boolean {
  if (text === 'true' || text === 'false') return text === 'true';
  throw new InvalidArgumentError('It must be true or false.');
}

function settingsOf(flags: WorkerFlags): WorkerSettings {
  return {
    modelPath: flags.model_path,
    tokenizerPath: flags.tokenizer_path,
    dataPath: flags.data_path,
    quantize: flags.quantize,
    bosId: flags.bos_id < 0 ? undefined : flags.bos_id,
    eosId: flags.eos_id < 0 ? undefined : flags.eos_id,
    embeddingModel: flags.embedding_model,
    mmprojPath: flags.mmproj_path,
    posEmbedPath: flags.pos_embed_path,
    maxImageTokens: flags.max_image_tokens,
    maxImageBytes: flags.max_image_bytes,
    maxImagePixels: flags.max_image_pixels,
    socket: flags.socket,
    device: flags.device,
    threads: flags.threads,
    kvBytes: flags.kv_memory,
    kvFolder: flags.kv_dir || undefined,
    kvDiskBytes: flags.kv_disk,
    kvType: flags.kv_type,
    maxContext: flags.max_context,
    chunkTokens: flags.chunk_tokens,
    maxSessions: flags.max_sessions,
    maxWaiting: flags.max_waiting,
    warmResume: flags.warm_resume,
    cudaGraph: flags.cuda_graph,
    speculate: flags.speculate,
    draftLength: flags.draft_length,
    draftPath: flags.draft_path,
    artifactMode: flags.artifact_mode,
    dflashBlockLength: flags.dflash_block_length,
    dflashNDraft: flags.dflash_n_draft,
    dflashDraftArgmax: flags.dflash_draft_argmax,
  };
}

async function start(flags: WorkerFlags): Promise<void> {
  const lifetime = new Lifetime();
  try {
    const { runWorker } = await import('../worker/run.js');
    await runWorker(settingsOf(flags), lifetime);
  } catch (error) {
    lifetime.fail(messageOf(error));
  }
}

export function workerCommand(): Command {
  return new Command('worker')
    .description('hold a model and serve it over gRPC on a Unix socket ("serve" starts one by itself)')
    .requiredOption('--model_path <path>', 'a GGUF file or a Hugging Face folder')
    .option('--tokenizer_path <path>', "a tokenizer.json; the model's path means the model's own")
    .option('--max_sessions <count>', 'named sessions kept pinned', integer(0), 64)
    .option('--warm_resume <boolean>', 'reuse cached prefixes', boolean, true)
    .option('--bos_id <id>', "a prompt's first token; -1 for the model's", integer(-1), -1)
    .option('--eos_id <id>', 'an extra id that ends a turn; -1 for none', integer(-1), -1)
    .addOption(
      new Option('--artifact_mode <mode>', 'the kind of model to expect')
        .choices(['auto', 'autoregressive', 'dflash'])
        .default('auto'),
    )
    .option('--dflash_block_length <rows>', 'rows that a DFlash draft runs; 0 for its own', integer(0), 0)
    .option('--dflash_n_draft <count>', 'the most of its guesses to check; 0 for all', integer(0), 0)
    .option('--dflash_draft_argmax <boolean>', 'false samples its guesses', boolean, true)
    .option('--cuda_graph <boolean>', 'replay decode steps as CUDA graphs', boolean, true)
    .option('--data_path <path>', 'the folder of the weight shards')
    .option('--max_image_bytes <bytes>', "the size of one image's file", byteSize, 20 * 2 ** 20)
    .option('--pos_embed_path <path>', "replaces the vision tower's position table")
    .option('--mmproj_path <path>', 'a vision projector (default: one beside a GGUF model)')
    .option('--max_image_tokens <count>', "shrinks large images further (default: the model's)", integer(1))
    .option('--max_image_pixels <count>', 'pixels in one image', integer(1), 64_000_000)
    .option('--embedding_model <folder>', 'an ONNX sentence-embedding model')
    .requiredOption('--socket <path>', 'the Unix socket to listen on')
    .addOption(new Option('--device <device>', 'where the model runs').choices(['auto', 'cpu', 'cuda']).default('auto'))
    .option('--threads <count>', 'engine threads (default: from the CPU affinity and cgroup quota)', integer(1, 1024))
    .addOption(new Option('--quantize <type>', "for a folder's float matrices").choices(['q8_0', 'q4_0', 'none']))
    .option('--kv_memory <bytes>', 'the budget of KV (default: from the free memory)', byteSize)
    .addOption(new Option('--kv_type <type>', 'how keys and values are kept').choices(['f16', 'q8_0']).default('f16'))
    .option('--kv_dir <folder>', 'saves KV there, and restores it (default: no saving)')
    .option(
      '--kv_disk <bytes>',
      'the budget of saved KV; 0 for none (default: from the context and the disk)',
      byteSizeOrZero,
    )
    .option('--max_context <tokens>', "the longest sequence (default: the model's, cut to the budget)", integer(2))
    .option(
      '--chunk_tokens <count>',
      'prompt tokens in one step (default: from the device and the model)',
      integer(1, 8192),
    )
    .option('--max_waiting <count>', 'requests that may wait before one is refused', integer(1), 256)
    .option('--speculate <boolean>', 'check guessed tokens along with each real one', boolean, true)
    .option('--draft_path <path>', 'a smaller model, or a DFlash draft (default: one beside a GGUF model)')
    .option('--draft_length <count>', 'guesses in every step (default: as many as pay)', integer(1, 63))
    .configureOutput({
      outputError: (text, write) =>
        write(
          `rekindle worker: ${text
            .replace(/^error: /, '')
            .trim()
            .replaceAll('\n', ' ')}\n`,
        ),
    })
    .action(start);
}
