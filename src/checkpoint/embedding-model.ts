/** The files of a sentence-embedding model: ONNX weights, a tokenizer, and the settings of sentence-transformers. */
import { join } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { isRecord, type Settings } from '../../models/settings.js';
import { isPlainRelativePath, parseJsonObject, readOptionalSettings, readText, statIfPresent } from './files.js';

/** Each mode with its older flag, in the order in which sentence-transformers joins their results. */
const POOLING_FLAGS = {
  cls: 'cls_token',
  max: 'max_tokens',
  mean: 'mean_tokens',
  mean_sqrt_len_tokens: 'mean_sqrt_len_tokens',
  weightedmean: 'weightedmean_tokens',
  lasttoken: 'lasttoken',
} as const;
export type Pooling = keyof typeof POOLING_FLAGS;

export interface EmbeddingModel {
  onnxPath: string;
  tokenizerPath: string;
  pooling: Pooling[];
  normalizes: boolean;
  lowerCases: boolean;
  maxTokens: number;
}

const ONNX_FILES = ['model.onnx', 'onnx/model.onnx'];
const SETTINGS_FILES = ['config.json', 'tokenizer_config.json', 'modules.json', 'sentence_bert_config.json'];
const USUAL_MAX_TOKENS = 512;

/** A repository was asked for as a language model, and holds an embedding model. */
export class OnlyEmbedsError extends CheckpointError {
  constructor() {
    super('it is an embedding model: give it with --embedding-model');
  }
}

export function hasOnnxModel(paths: string[]): boolean {
  return ONNX_FILES.some((file) => paths.includes(file));
}

/** Those of a repository's files that make up the model. */
export function embeddingFilesOf(paths: string[]): string[] {
  const onnx = ONNX_FILES.find((file) => paths.includes(file));
  if (!onnx) throw new CheckpointError(`it has neither ${ONNX_FILES.join(' nor ')}`);
  const isWanted = (path: string): boolean =>
    path.startsWith(`${onnx}_data`) || SETTINGS_FILES.includes(path) || /^\d+_Pooling\/config\.json$/.test(path);
  return ['tokenizer.json', ...paths.filter(isWanted), onnx];
}

/** The folder of each step of the model, by its kind. Undefined if the model does not list them. */
function readModules(folder: string): Map<string, string> | undefined {
  const path = join(folder, 'modules.json');
  if (!statIfPresent(path)) return undefined;
  const { list } = parseJsonObject(`{"list":${readText(path)}}`, 'modules.json');
  const modules = new Map<string, string>();
  for (const module of Array.isArray(list) ? list : [list]) {
    const { type, path: place } = isRecord(module) ? module : { type: undefined, path: undefined };
    const kind = String(type).split('.').at(-1) as string;
    if (!['Transformer', 'Pooling', 'Normalize'].includes(kind)) {
      throw new CheckpointError(`modules.json has a step of the type ${quote(type)}, which is not supported`);
    }
    modules.set(kind, typeof place === 'string' && isPlainRelativePath(place) ? place : `1_${kind}`);
  }
  return modules;
}

function poolingOf(settings: Settings): Pooling[] {
  const modes = Object.keys(POOLING_FLAGS) as Pooling[];
  const named = settings.value('pooling_mode');
  const chosen =
    named === undefined ? modes.filter((mode) => settings.flag(`pooling_mode_${POOLING_FLAGS[mode]}`)) : [named].flat();
  if (!chosen.every((mode) => modes.includes(mode as Pooling)))
    settings.refuse('pooling_mode', 'which is not supported');
  return chosen.length > 0 ? (chosen as Pooling[]) : ['mean'];
}

export function onnxFileIn(folder: string): string | undefined {
  return ONNX_FILES.map((file) => join(folder, file)).find(statIfPresent);
}

export function readEmbeddingModel(folder: string): EmbeddingModel {
  const onnxPath = onnxFileIn(folder);
  if (!onnxPath) throw new CheckpointError(`${folder} is no folder with ${ONNX_FILES.join(' or ')}`);
  const settings = (...path: string[]): Settings => readOptionalSettings(join(folder, ...path));
  const modules = readModules(folder);
  const own = settings('sentence_bert_config.json');
  // A tokenizer without a limit has a huge number in its place.
  const limits = [
    settings('tokenizer_config.json').positive('model_max_length'),
    settings('config.json').integer('max_position_embeddings'),
  ];
  const limit = Math.min(...limits.filter((each) => each !== undefined));
  return {
    onnxPath,
    tokenizerPath: join(folder, 'tokenizer.json'),
    pooling: poolingOf(settings(modules?.get('Pooling') ?? '1_Pooling', 'config.json')),
    normalizes: modules?.has('Normalize') ?? true,
    lowerCases: own.flag('do_lower_case') ?? false,
    maxTokens: own.integer('max_seq_length') ?? (limit < 2 ** 31 ? limit : USUAL_MAX_TOKENS),
  };
}
