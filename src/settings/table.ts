/**
 * Every setting of `serve` and the worker. Flags, help, the worker's arguments, the engine's options and their types
 * follow from a row, and `REKINDLE_UPDATE=1 npm test -- test/docs` writes it into the docs.
 */
import { toolParserNames } from '../dialects/contract.js';
import type { Setting } from './setting.js';
import {
  byteSize,
  byteSizeOrZero,
  cardSizes,
  decimal,
  duration,
  hostName,
  integer,
  listOf,
  nonEmpty,
  oneRunner,
  repeated,
  templateArguments,
  tokenCount,
  webOrigin,
} from './values.js';

type Group = Record<string, Setting>;

const Model = {
  modelPath: {
    value: ['model'],
    help: 'the same as MODEL',
    worker: {
      position: 1,
      required: true,
      help: 'a local GGUF file or Hugging Face folder',
      docs: 'The worker downloads nothing. With an empty path it runs only its ONNX models',
    },
  },
  modelId: {
    value: ['name', repeated],
    defaultHelp: "the model's name",
    help: 'the name in the API; repeat it for aliases',
  },
  tokenizerPath: {
    value: ['file'],
    defaultHelp: "the model's",
    help: 'a `tokenizer.json`',
    worker: { position: 2, help: "a `tokenizer.json`; the model's path means the model's own" },
  },
  dataPath: {
    value: ['folder'],
    defaultHelp: 'beside the model',
    help: 'the folder of the weight shards, or a file in it',
    worker: { position: 12 },
  },
  quantize: {
    value: ['type', ['q8_0', 'q4_0', 'none']],
    defaultHelp: '`q8_0`',
    help: "the type for a folder's float matrices",
    docs: 'With a GGUF model it applies to a draft that is a folder, and is otherwise an error',
    worker: { position: 18 },
    bench: true,
  },
  bosId: {
    value: ['id', integer(0)],
    defaultHelp: "the model's",
    help: "a prompt's first token",
    worker: {
      position: 5,
      value: ['id', integer(-1)],
      default: -1,
      docs: "With another id than the model's, prompts start with it, even if the model wants no BOS",
    },
  },
  eosId: {
    value: ['id', integer(0)],
    defaultHelp: "only the model's",
    help: 'an extra id that ends a turn',
    worker: { position: 6, value: ['id', integer(-1)], default: -1 },
  },
  embeddingModel: {
    value: ['model', nonEmpty],
    help: 'an ONNX model for [embeddings](embeddings.md), as a folder or hub name',
    worker: {
      position: 31,
      value: ['folder'],
      help: 'an ONNX [embedding model](embeddings.md), as a folder, for the `Embed` call',
    },
  },
  rerankModel: {
    value: ['model', nonEmpty],
    help: 'an ONNX cross-encoder for [reranking](embeddings.md#reranking), as a folder or hub name',
    worker: {
      position: 35,
      value: ['folder'],
      help: 'an ONNX [cross-encoder](embeddings.md#reranking), as a folder, for the `Rerank` call',
    },
  },
} as const satisfies Group;

const Library = {
  library: { help: 'serve [every model on this machine](library.md), loading each when a request names it' },
  modelsDir: {
    value: ['folder', repeated],
    help: 'one more folder of models',
    docs: 'It can be repeated. With `serve` it implies `--library`',
  },
  models: {
    value: ['file', nonEmpty],
    help: 'a JSON file of [settings for each model](library.md#settings-for-each-model)',
    docs: 'With `serve` it implies `--library`',
  },
  maxLoaded: { value: ['count', integer(1)], default: 1, help: 'models that are loaded at once, besides pinned ones' },
  keepAlive: {
    value: ['time', duration],
    default: '30m',
    help: 'how long an idle model stays loaded: seconds, or a time such as `1h30m`; -1 is for ever',
  },
  allowPull: { help: 'let clients download models from the hub, through [`/api/pull`](ollama.md#downloads)' },
} as const satisfies Group;

const Chat = {
  hfTokenizer: { value: ['source'], help: 'a folder or hub name that holds the chat template' },
  chatTemplate: {
    value: ['file'],
    defaultHelp: "the model's",
    help: 'a Jinja chat template; it wins over `--hf-tokenizer`',
  },
  allowChatmlFallback: {
    help: 'use ChatML if the model has no chat template',
    docs: 'Without it, such a model serves `/v1/completions` alone',
  },
  toolParser: { value: ['name', toolParserNames], defaultHelp: 'from the template', help: 'the syntax of calls' },
  think: { default: true, off: 'make `enable_thinking` false unless a request sets it' },
  chatTemplateKwargs: {
    value: ['json', templateArguments],
    help: 'variables for the template, as a JSON object',
    docs: "A request's `chat_template_kwargs` and `reasoning_effort` win over them",
  },
} as const satisfies Group;

const Sampling = {
  temperature: {
    value: ['number', decimal(0, 2)],
    defaultHelp: "the model's, else 0.8",
    help: 'the temperature of a request that sets none; 0 picks the most likely token',
  },
  topP: {
    value: ['share', decimal(0, 1)],
    defaultHelp: "the model's, else 0.95",
    help: 'the default `top_p`; 1 is off',
  },
  topK: { value: ['count', integer(-1)], defaultHelp: "the model's, else off", help: 'the default `top_k`; 0 is off' },
  minP: {
    value: ['share', decimal(0, 1)],
    defaultHelp: "the model's, else off",
    help: 'the default `min_p`; 0 is off',
  },
  repetitionPenalty: {
    value: ['number', decimal(0.01, 100)],
    defaultHelp: "the model's, else off",
    help: 'the default `repetition_penalty`; 1 is off',
  },
  frequencyPenalty: { value: ['number', decimal(-2, 2)], defaultHelp: '0', help: 'the default `frequency_penalty`' },
  presencePenalty: { value: ['number', decimal(-2, 2)], defaultHelp: '0', help: 'the default `presence_penalty`' },
  maxTokens: {
    value: ['tokens', tokenCount(1)],
    defaultHelp: 'the room in the context',
    help: 'the longest reply, also for a request that asks for more',
    docs: 'It counts reasoning too, and each pass of a tool loop by itself. A reply that reaches it ends as at its own limit',
  },
} as const satisfies Group;

const Server = {
  host: {
    value: ['address', nonEmpty],
    default: '127.0.0.1',
    help: 'the address to listen on',
    docs: 'A host beyond loopback needs a key or `--allow-no-key`',
  },
  port: { value: ['port', integer(0, 65535)], default: 8000, help: 'the port to listen on; 0 picks a free one' },
  uds: {
    value: ['path', nonEmpty],
    help: 'a Unix socket to listen on, in place of host and port',
    docs: 'One that a killed server left behind is replaced',
    conflicts: ['host', 'port'],
  },
  apiKey: {
    value: ['key', nonEmpty],
    defaultHelp: '`REKINDLE_API_KEY`, else none',
    help: "needed on every route but `/health` and the web page's files",
    docs: 'The variable keeps it out of the process list',
  },
  allowNoKey: { help: 'listen beyond loopback without a key' },
  allowedHost: { value: ['names', listOf(hostName)], help: 'more names that a [`Host` header](access.md) may have' },
  allowedOrigin: { value: ['origins', listOf(webOrigin)], help: '[web pages](access.md) that may call the API' },
  stateDir: {
    value: ['folder', nonEmpty],
    defaultHelp: '`rekindle` in `XDG_STATE_HOME`, else in `~/.local/state`',
    help: '[the state folder](#the-state-folder), for saved KV and stored responses',
  },
  keepResponses: {
    value: ['days', decimal(0.01, 36_500)],
    defaultHelp: 'no limit',
    help: 'days after which [stored responses](responses.md#the-store) are deleted',
  },
  mcpConfigPath: { value: ['file', nonEmpty], help: 'a YAML file of [MCP servers and hosted tools](mcp.md)' },
  heartbeat: {
    value: ['seconds', decimal(0.01, 3600)],
    default: 10,
    help: 'the longest silence in a stream, in seconds',
  },
  logLevel: { value: ['level', ['info', 'warn', 'error', 'silent']], default: 'info', help: 'the level of the log' },
  logFormat: {
    value: ['format', ['auto', 'text', 'json']],
    default: 'auto',
    help: 'the form of [the log](monitoring.md#the-log): `auto` is text on a terminal, and JSON lines elsewhere',
  },
  socket: {
    value: ['path'],
    help: 'the Unix socket to listen on',
    serve: false,
    worker: {
      position: 15,
      required: true,
      docs: "Under 108 bytes (104 on macOS). Only the same user can connect. A dead worker's socket is replaced",
    },
  },
} as const satisfies Group;

const Limits = {
  maxBodyBytes: {
    value: ['size', byteSize],
    default: '64MiB',
    help: "a request's body",
    docs: 'It may hold one JSON value for each 32 bytes of the limit, and always 100,000',
  },
  maxJsonDepth: { value: ['levels', integer(8, 1000)], default: 128, help: 'nesting in a body' },
  maxMessages: { value: ['count', integer(1)], default: 20_000, help: 'messages in a request' },
  maxTools: { value: ['count', integer(0)], default: 512, help: 'tools in a request' },
  maxWaiting: {
    value: ['count', integer(1)],
    default: 256,
    help: 'requests that may wait',
    docs: "It counts those in the engine's queue, and again those that wait for a session or the template. Then 429",
    worker: { position: 24, docs: 'One more is refused' },
  },
  templateTimeout: {
    value: ['seconds', decimal(0.01, 3600)],
    default: 5,
    help: 'seconds for one render',
    docs: 'Other chat requests wait for it, while running streams go on',
  },
  maxFileBytes: {
    value: ['size', byteSize],
    default: '32MiB',
    help: 'the size of one file in a message, and of its text',
  },
  fileTimeout: { value: ['seconds', decimal(0.01, 3600)], default: 20, help: 'seconds to read the text of one file' },
  grammarTimeout: {
    value: ['seconds', decimal(0.01, 3600)],
    default: 10,
    help: 'seconds to write and compile one grammar, together',
  },
  backgroundMemory: {
    value: ['size', byteSize],
    default: '64MiB',
    help: 'the events and images of [background responses](responses.md#background-responses) that have ended',
    docs: 'The oldest are dropped, with no error',
  },
  maxUnreadBytes: {
    value: ['size', byteSize],
    default: '8MiB',
    help: 'output that a streaming client has not read',
    docs: 'If it does not catch up in 2 s, its connection is closed, and the log says why',
  },
  transcriptMemory: {
    value: ['size', byteSize],
    default: '64MiB',
    help: 'all [transcripts](sessions.md) together, again all [calls without a session](sessions.md#calls-without-a-session), and again all [unstored output](responses.md#state)',
    docs: 'The least recently used is dropped, with no error. A saved transcript is read back when it is needed',
  },
} as const satisfies Group;

const Engine = {
  device: {
    value: ['device', ['auto', 'cpu', 'cuda']],
    default: 'auto',
    help: 'where the model runs',
    docs: '`auto` takes a usable GPU, else the CPU. `cuda` without one fails at start-up',
    worker: { position: 16 },
    engine: 'device',
    bench: true,
  },
  gpuMemory: {
    value: ['sizes', cardSizes],
    defaultHelp: 'all that is free',
    help: 'the most to take of each card, such as `16GiB` or `24GiB,12GiB`',
    docs: 'The order is that of `CUDA_VISIBLE_DEVICES`, and further cards are left alone. With several sizes it takes as many cards as the whole context needs',
    worker: { position: 37 },
    engine: 'gpuBytes',
    bench: true,
  },
  spill: {
    help: 'keep weights that do not fit on the GPU in main memory',
    off: 'refuse a model that does not fit on the GPU',
    worker: { position: 38, default: true },
    engine: 'spill',
    bench: true,
  },
  threads: {
    value: ['count', integer(1, 1024)],
    defaultHelp: 'the physical or performance cores, within the affinity and cgroup quota',
    help: 'engine threads',
    worker: { position: 17 },
    engine: 'threads',
    bench: true,
  },
  kvMemory: {
    value: ['size', byteSize],
    defaultHelp: 'from the memory left after the weights',
    help: 'the budget of KV: bytes, or a size such as `4GiB`',
    worker: { position: 19 },
    engine: 'kvBytes',
    bench: true,
  },
  snapshotMemory: {
    value: ['size', byteSize],
    defaultHelp: '32 snapshots or 1 GiB, within a quarter of the free memory',
    help: "the budget of a hybrid model's [snapshots](hybrids.md#memory), in main memory",
    worker: { position: 33 },
    engine: 'snapshotBytes',
  },
  kvDir: {
    value: ['folder'],
    defaultHelp: 'none, so nothing is saved',
    help: 'the folder of [saved KV](../saved-kv.md)',
    serve: false,
    worker: { position: 21, docs: 'The server passes `kv` in its state folder' },
  },
  kvDisk: {
    value: ['size', byteSizeOrZero],
    defaultHelp: '8 GiB or two contexts, within a quarter of the free disk',
    help: 'the [budget of saved KV](../saved-kv.md#the-budget); 0 turns saving and restoring off',
    docs: 'Transcripts are then neither saved nor read',
    worker: { position: 22 },
  },
  kvType: {
    value: ['type', ['f16', 'q8_0']],
    help: 'how keys and values are kept',
    docs: '`q8_0` keeps them in 8 bits, so 1.88 times the tokens fit. [Performance](../performance.md) has the cost',
    worker: {
      position: 20,
      default: 'f16',
      docs: "It holds for the draft's KV too. `q8_0` needs a head size that is a multiple of 32",
    },
    engine: 'kvType',
    bench: true,
  },
  maxContext: {
    value: ['tokens', tokenCount(2)],
    defaultHelp: "the model's, cut to the budget",
    help: 'the longest sequence',
    docs: 'A value that the budget of KV cannot hold is an error',
    worker: { position: 23 },
    engine: 'maxContext',
  },
  chunkTokens: {
    value: ['count', tokenCount(1, 8192)],
    defaultHelp: '[from the device and the model](../internals/architecture.md#a-step)',
    help: 'prompt tokens in one step, up to 8,192',
    docs: 'More take more memory, and delay a cancel. No value changes a reply',
    worker: { position: 32 },
    engine: 'chunkTokens',
  },
  maxSessions: {
    value: ['count', integer(0)],
    default: 64,
    help: 'named sessions kept pinned',
    docs: 'One more unpins the least recently used',
    worker: { position: 3 },
    engine: 'maxSessions',
  },
  warmResume: {
    default: true,
    help: 'reuse cached prefixes',
    off: 'prefill every request from scratch, and save no KV',
    worker: { position: 4 },
    engine: 'warmResume',
  },
  cudaGraph: {
    default: true,
    help: 'replay decode steps as CUDA graphs',
    off: 'launch each kernel by itself',
    worker: { position: 11 },
    engine: 'cudaGraph',
  },
  numRunners: { value: ['count', oneRunner], default: 1, help: 'any value but 1 is an error' },
  workerBin: {
    value: ['file', nonEmpty],
    defaultHelp: 'our worker',
    help: 'any executable that speaks `proto/worker.proto`',
  },
} as const satisfies Group;

const Supervision = {
  hangTimeout: {
    value: ['seconds', decimal(0, 86_400)],
    default: 60,
    help: 'seconds after which a worker that hangs is killed and restarted; 0 never does, as under a debugger',
  },
  stopTimeout: {
    value: ['seconds', decimal(0.1, 86_400)],
    default: 30,
    help: "seconds from the worker's SIGTERM to its SIGKILL, in which it saves its KV",
  },
  saveAtExitMs: {
    value: ['ms', integer(0)],
    defaultHelp: '20,000',
    help: 'how long KV is saved after SIGTERM, in milliseconds',
    serve: false,
    worker: { position: 36, docs: 'The server passes its own worker what `--stop-timeout` leaves' },
    engine: 'saveAtExitMs',
  },
  maxRestartDelay: {
    value: ['seconds', decimal(0.01, 3600)],
    default: 30,
    help: 'the longest back-off before a restart, in seconds',
  },
} as const satisfies Group;

const Speculation = {
  speculate: {
    default: true,
    help: 'check draft tokens along with each real one',
    off: 'make no drafts of any kind',
    docs: 'A draft is then still checked, but not loaded',
    worker: { position: 25 },
    engine: 'speculate',
  },
  draftLength: {
    value: ['count', integer(1, 63)],
    defaultHelp: 'as many as pay',
    help: 'the most draft tokens in every step, from 1 to 63',
    docs: "Turns the controller off. The tokens are the loaded draft's, or else suffix drafts",
    worker: { position: 26 },
    engine: 'draftLength',
    bench: true,
  },
  draftPath: {
    value: ['model', nonEmpty],
    defaultHelp: 'a draft beside the model, or its own MTP head',
    help: 'a smaller model, a DFlash, DFlash2 or DSpark draft, an assistant or an MTP head',
    docs: 'A file, a folder or a hub name. A folder is quantised as `--quantize` says',
    worker: { position: 27, value: ['model'], docs: 'The path is local' },
    bench: true,
  },
  artifactMode: {
    value: ['mode', ['auto', 'autoregressive', 'dflash']],
    default: 'auto',
    help: 'the kind of model to expect',
    docs: '`dflash` fails without a DFlash, DFlash2 or DSpark draft. `autoregressive` looks for none, and fails if `--draft-path` names one',
    worker: { position: 7 },
  },
  dflashBlockLength: {
    value: ['rows', integer(0)],
    default: 0,
    defaultHelp: 'the trained block',
    help: 'the rows of a DFlash pass, from 2 to the trained block',
    worker: { position: 8 },
  },
  dflashNDraft: {
    value: ['count', integer(0)],
    default: 0,
    defaultHelp: 'all',
    help: 'the most draft tokens of a block that are checked, up to the block length less 1',
    docs: 'Most DSpark drafts give one more',
    worker: { position: 9 },
  },
  dflashDraftArgmax: {
    default: true,
    help: "draft each row's top token",
    off: 'sample the DFlash tokens of a request that samples',
    worker: { position: 10 },
  },
} as const satisfies Group;

const Images = {
  mmprojPath: {
    value: ['file', nonEmpty],
    defaultHelp: 'one beside a GGUF model',
    help: 'the vision projector, as a GGUF file',
    worker: { position: 28 },
  },
  textOnly: {
    help: "leave out the model's vision: no projector is downloaded, and no tower is loaded",
    conflicts: ['mmprojPath', 'posEmbedPath'],
    worker: { position: 34, help: 'load no vision tower' },
  },
  imagePolicy: { value: ['policy', ['openai', 'strict']], default: 'openai', help: 'which forms of image are taken' },
  maxImageTokens: {
    value: ['count', tokenCount(1)],
    defaultHelp: "the model's",
    help: 'shrink large images further',
    docs: 'For Muse Glimmer, Qwen and Gemma 4 it also sizes the memory that is set aside. Gemma 4 takes up to 1,120',
    worker: { position: 29 },
  },
  maxImages: { value: ['count', integer(0)], default: 256, help: 'images in one request, its history included' },
  maxImagePixels: {
    value: ['count', integer(1)],
    help: 'pixels in one image',
    docs: 'They are counted from its header, before it is decoded',
    worker: { position: 30, default: 64_000_000 },
  },
  maxImageBytes: {
    value: ['size', byteSize],
    default: '20MiB',
    help: "the size of one image's file",
    worker: { position: 13 },
  },
  posEmbedPath: {
    value: ['file'],
    defaultHelp: "the tower's own",
    help: "replace the vision tower's position table",
    docs: 'The file has little-endian 32-bit floats, row by row, with no header',
    worker: { position: 14 },
  },
} as const satisfies Group;

/** A group is a heading in `serve --help`, and a page of the docs names the groups that its table shows. */
export const GROUPS = { Model, Library, Chat, Sampling, Server, Limits, Engine, Supervision, Speculation, Images };
