import { Command, InvalidArgumentError, Option } from 'commander';
import { type ToolParserName, toolParserNames } from '../dialects/contract.js';
import type { WorkerSettings } from '../supervisor/arguments.js';
import { IMAGE_POLICIES, type ImagePolicy } from '../turn/images/data-url.js';
import { DEFAULT_LIMITS } from '../turn/limits.js';
import {
  byteSize,
  byteSizeOrZero,
  decimal,
  hostName,
  integer,
  listOf,
  nonEmpty,
  webOrigin,
  writeOneLine,
} from './flag-values.js';

export const STARTER_MODEL = 'HuggingFaceTB/SmolLM2-360M-Instruct';

/** These go to the worker under the same name, or are filled in from the model first. */
type WorkerFlags = Omit<WorkerSettings, 'modelPath' | 'tokenizerPath' | 'bosId' | 'eosId'> & Partial<WorkerSettings>;

export interface ServeFlags extends WorkerFlags {
  hfTokenizer?: string;
  chatTemplate?: string;
  allowChatmlFallback?: boolean;
  toolParser?: ToolParserName;
  think: boolean;
  workerBin?: string;
  hangTimeout: number;
  stopTimeout: number;
  maxRestartDelay: number;
  modelId?: string;
  host: string;
  port: number;
  uds?: string;
  apiKey?: string;
  allowNoKey?: boolean;
  allowedHost?: string[];
  allowedOrigin?: string[];
  keepResponses?: number;
  stateDir?: string;
  mcpConfigPath?: string;
  heartbeat: number;
  logLevel: string;
  maxBodyBytes: number;
  maxJsonDepth: number;
  maxMessages: number;
  maxTools: number;
  maxImages: number;
  imagePolicy: ImagePolicy;
  templateTimeout: number;
  grammarTimeout: number;
  maxUnreadBytes: number;
  transcriptMemory: number;
  backgroundMemory: number;
}

function oneRunner(text: string): number {
  if (text === '1') return 1;
  throw new InvalidArgumentError('It must be 1: one worker serves all requests together.');
}

const choice = (flags: string, description: string, choices: readonly string[]): Option =>
  new Option(flags, description).choices(choices);

function addModelFlags(command: Command): void {
  command
    .optionsGroup('Model:')
    .option('--model-path <model>', 'the same as MODEL')
    .option('--model-id <name>', "the name in the API (default: the model's)", nonEmpty)
    .option('--tokenizer-path <file>', "a tokenizer.json (default: the model's)")
    .option('--data-path <folder>', 'the folder of the weight shards (default: beside the model)')
    .addOption(choice('--quantize <type>', "for a folder's float matrices (default: q8_0)", ['q8_0', 'q4_0', 'none']))
    .option('--bos-id <id>', "a prompt's first token (default: the model's)", integer(0))
    .option('--eos-id <id>', 'an extra id that ends a turn', integer(0))
    .option('--embedding-model <model>', 'an ONNX model for /v1/embeddings, as a folder or hub name', nonEmpty)
    .optionsGroup('Chat:')
    .option('--hf-tokenizer <source>', 'a folder or hub name that holds the chat template')
    .option('--chat-template <file>', 'a Jinja chat template; it wins over --hf-tokenizer')
    .option('--allow-chatml-fallback', 'use ChatML if the model has no chat template')
    .addOption(choice('--tool-parser <name>', 'the syntax of calls (default: from the template)', toolParserNames))
    .option('--no-think', 'make enable_thinking false unless a request sets it');
}

function addEngineFlags(command: Command): void {
  command
    .optionsGroup('Engine:')
    .addOption(choice('--device <device>', 'where the model runs', ['auto', 'cpu', 'cuda']).default('auto'))
    .option('--threads <count>', 'engine threads (default: from the CPU affinity and cgroup quota)', integer(1, 1024))
    .option('--kv-memory <size>', 'the budget of KV, such as 4GiB (default: from the free memory)', byteSize)
    .option('--kv-disk <size>', 'the budget of saved KV; 0 for none (default: 8GiB or two contexts)', byteSizeOrZero)
    .addOption(choice('--kv-type <type>', 'q8_0 keeps nearly twice the tokens (default: f16)', ['f16', 'q8_0']))
    .option('--max-context <tokens>', "the longest sequence (default: the model's, cut to the budget)", integer(2))
    .option(
      '--chunk-tokens <count>',
      'prompt tokens in one step (default: from the device and the model)',
      integer(1, 8192),
    )
    .option('--max-sessions <count>', 'named sessions kept pinned', integer(0), 64)
    .option('--warm-resume', 'reuse cached prefixes', true)
    .option('--no-warm-resume', 'prefill every request from scratch')
    .option('--cuda-graph', 'replay decode steps as CUDA graphs', true)
    .option('--no-cuda-graph', 'launch each kernel by itself')
    .option('--num-runners <count>', 'must be 1', oneRunner, 1)
    .option('--worker-bin <file>', 'an executable that speaks proto/worker.proto (default: our worker)', nonEmpty)
    .option('--hang-timeout <seconds>', 'restart a worker that hangs this long; 0 never does', decimal(0, 86_400), 60)
    .option('--stop-timeout <seconds>', "the worker's time to save its KV at shutdown", decimal(0.1, 86_400), 30)
    .option('--max-restart-delay <seconds>', 'the longest back-off before a restart', decimal(0.01, 3600), 30)
    .optionsGroup('Speculation:')
    .option('--speculate', 'check guessed tokens along with each real one', true)
    .option('--no-speculate', 'make no drafts')
    .option('--draft-length <count>', 'guesses in every step (default: as many as pay)', integer(1, 63))
    .option('--draft-path <model>', 'a smaller model, or a DFlash draft (default: one beside a GGUF model)', nonEmpty)
    .addOption(
      choice('--artifact-mode <mode>', 'the kind of model', ['auto', 'autoregressive', 'dflash']).default('auto'),
    )
    .option('--dflash-block-length <rows>', 'rows that a DFlash draft runs; 0 for its own', integer(0), 0)
    .option('--dflash-n-draft <count>', 'the most of its guesses to check; 0 for all', integer(0), 0)
    .option('--dflash-draft-argmax', "guess each row's top token", true)
    .option('--no-dflash-draft-argmax', 'sample the guesses')
    .optionsGroup('Images:')
    .option('--mmproj-path <file>', 'a vision projector (default: one beside a GGUF model)', nonEmpty)
    .addOption(choice('--image-policy <policy>', 'which forms of image are taken', IMAGE_POLICIES).default('openai'))
    .option('--max-image-tokens <count>', "shrinks large images further (default: the model's)", integer(1))
    .option('--max-images <count>', 'images in a request', integer(0), DEFAULT_LIMITS.images)
    .option('--max-image-pixels <count>', 'pixels in one image (default: 64000000)', integer(1))
    .option('--max-image-bytes <size>', "the size of one image's file", byteSize, DEFAULT_LIMITS.imageBytes)
    .option('--pos-embed-path <file>', "replaces the vision tower's position table");
}

function addServerFlags(command: Command): void {
  const limits = DEFAULT_LIMITS;
  command
    .optionsGroup('Server:')
    .option('--host <address>', 'the address to listen on', nonEmpty, '127.0.0.1')
    .option('--port <port>', 'the port to listen on; 0 picks a free one', integer(0, 65535), 8000)
    .addOption(new Option('--uds <path>', 'listen on this Unix socket').argParser(nonEmpty).conflicts(['host', 'port']))
    .option('--api-key <key>', 'needed by all but /health and the page (default: REKINDLE_API_KEY)', nonEmpty)
    .option('--allow-no-key', 'listen beyond loopback without a key')
    .option('--allowed-host <names>', 'more names that a Host header may have', listOf(hostName))
    .option('--allowed-origin <origins>', 'web pages elsewhere that may call the API', listOf(webOrigin))
    .option(
      '--state-dir <folder>',
      'holds saved KV and stored responses (default: rekindle in XDG_STATE_HOME)',
      nonEmpty,
    )
    .option('--keep-responses <days>', 'deletes older stored responses (default: never)', decimal(0.01, 36_500))
    .option('--mcp-config-path <file>', 'a YAML file of MCP servers and hosted tools', nonEmpty)
    .option('--heartbeat <seconds>', 'the longest silence in a stream', decimal(0.01, 3600), 10)
    .addOption(choice('--log-level <level>', 'of the log', ['info', 'warn', 'error', 'silent']).default('info'))
    .optionsGroup('Limits:')
    .option('--max-body-bytes <size>', "a request's body", byteSize, limits.bodyBytes)
    .option('--max-json-depth <levels>', 'nesting in a body', integer(8, 1000), limits.jsonDepth)
    .option('--max-messages <count>', 'messages in a request', integer(1), limits.messages)
    .option('--max-tools <count>', 'tools in a request', integer(0), limits.tools)
    .option('--max-waiting <count>', 'requests that may wait', integer(1), limits.maxWaiting)
    .option('--template-timeout <seconds>', 'one render', decimal(0.01, 3600), limits.templateTimeoutMs / 1000)
    .option('--grammar-timeout <seconds>', 'making one grammar', decimal(0.01, 3600), limits.grammarTimeoutMs / 1000)
    .option('--background-memory <size>', 'background responses that have ended', byteSize, limits.backgroundBytes)
    .option('--max-unread-bytes <size>', 'output that a client has not read', byteSize, limits.unreadBytes)
    .option('--transcript-memory <size>', "named sessions' transcripts together", byteSize, limits.transcriptBytes);
}

export function serveCommand(): Command {
  const command = new Command('serve')
    .description('serve a model to OpenAI clients')
    .argument('[MODEL]', `a .gguf file, a Hugging Face folder or owner/repo[:QUANT] (default: ${STARTER_MODEL})`)
    .configureOutput({ outputError: writeOneLine })
    .action(async (model: string | undefined, flags: ServeFlags): Promise<void> => {
      if (model !== undefined && flags.modelPath !== undefined && model !== flags.modelPath) {
        command.error('MODEL and --model-path name different models');
      }
      const { runServer } = await import('./serve/run.js');
      await runServer(model ?? flags.modelPath, flags);
    });
  addModelFlags(command);
  addServerFlags(command);
  addEngineFlags(command);
  return command;
}
