/** What the headers of a checkpoint say about it. No weight is read, and no tokenizer is built. */
import { readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { isRecord } from '../../models/settings.js';
import type { Tensor } from '../../models/spec.js';
import { findVisionFamily } from '../../models/vision/families.js';
import { parseJsonObject, readOptionalSettings, readText, statIfPresent } from './files.js';
import { folderReader } from './folder/reader.js';
import { readSafetensors } from './folder/safetensors.js';
import { projectorsBeside, quantOf } from './gguf/choose.js';
import { readGgufHeader } from './gguf/header.js';
import { withoutOllamaSpellings } from './gguf/ollama.js';
import { headerReader } from './gguf/reader.js';
import { partPaths } from './gguf/split.js';
import { readGgufTensors } from './gguf/tensors.js';
import { findInfillTokens } from './infill.js';
import { localModel } from './local.js';
import { describeNetwork } from './open.js';
import type { CheckpointReader } from './reader.js';
import type { ChatTemplates, ResolvedModel } from './types.js';
import { projectorTypeOf } from './vision.js';
import { describeWeights, quantizeAtLoad } from './weights.js';

export interface Outline extends ChatTemplates {
  /** The architecture, as the checkpoint spells it. */
  family: string;
  parameterCount: number;
  /** Such as "Q4_K_M". For a folder, the type that most of its matrices get at load. */
  quantization: string;
  trainedContext: number;
  /** A GGUF's keys without the vocabulary and the templates, or a folder's `config.json`. */
  keys: Record<string, unknown>;
  /** The vocabulary has tokens for filling in the middle. */
  hasInfill: boolean;
}

const LARGE_KEY =
  /^tokenizer\.(ggml\.(tokens|merges|scores|token_type|precompiled_charsmap)$|chat_template|huggingface)/;

/** `general.file_type` of the files that mix types, whose names do not follow from their tensors. */
const MIXED_FILE_TYPES: Record<number, string> = {
  10: 'Q2_K',
  11: 'Q3_K_S',
  12: 'Q3_K_M',
  13: 'Q3_K_L',
  14: 'Q4_K_S',
  15: 'Q4_K_M',
  16: 'Q5_K_S',
  17: 'Q5_K_M',
};

const valuesIn = (tensors: Pick<Tensor, 'rows' | 'columns'>[]): number =>
  tensors.reduce((total, { rows, columns }) => total + rows * columns, 0);

function hasInfill(spellings: unknown[], named?: (key: string) => number | undefined): boolean {
  const idOf = (spelling: string): number | undefined =>
    spellings.includes(spelling) ? spellings.indexOf(spelling) : undefined;
  return findInfillTokens(idOf, named) !== undefined;
}

/** A GGUF has no `dataFolder`. */
function outlineOf(
  reader: CheckpointReader,
  dataFolder?: string,
): Omit<Outline, 'parameterCount' | 'keys' | 'hasInfill'> {
  const { spec } = describeNetwork(reader, dataFolder);
  if (dataFolder !== undefined) quantizeAtLoad(spec, 'q8_0');
  return {
    family: reader.architecture(),
    quantization: describeWeights(spec).split(',')[0] as string,
    trainedContext: spec.trainedContext,
    ...reader.chatTemplates(),
  };
}

function ggufOutline(path: string): Outline {
  const header = withoutOllamaSpellings(readGgufHeader(path));
  const { metadata } = header;
  const tensors = readGgufTensors(header);
  const outline = outlineOf(headerReader(header, () => tensors));
  const named = quantOf(basename(path))?.toUpperCase() ?? MIXED_FILE_TYPES[Number(metadata.value('general.file_type'))];
  return {
    ...outline,
    quantization: named ?? outline.quantization,
    parameterCount: valuesIn(tensors),
    keys: Object.fromEntries(header.keys.flatMap((key) => (LARGE_KEY.test(key) ? [] : [[key, metadata.value(key)]]))),
    hasInfill: hasInfill(metadata.texts('tokenizer.ggml.tokens') ?? [], (key) =>
      metadata.integer(`tokenizer.ggml.${key}_token_id`, 0, 2 ** 32),
    ),
  };
}

function folderOutline(folder: string, dataFolder: string = folder): Outline {
  const outline = outlineOf(folderReader(folder), dataFolder);
  const added = readOptionalSettings(join(folder, 'tokenizer_config.json')).value('added_tokens_decoder') ?? {};
  return {
    ...outline,
    parameterCount: valuesIn(readSafetensors(folder, dataFolder)),
    keys: parseJsonObject(readText(join(folder, 'config.json')), 'config.json'),
    hasInfill: hasInfill(Object.values(added).map((token) => isRecord(token) && token.content)),
  };
}

/** Throws what the worker would throw about the network. */
export function readOutline({ path, format }: ResolvedModel, dataFolder?: string): Outline {
  return format === 'gguf' ? ggufOutline(path) : folderOutline(path, dataFolder);
}

/** The files that belong to the model alone, as far as they are there. */
export function filesOf({ path, format }: ResolvedModel): string[] {
  const filesIn = (folder: string): string[] =>
    statIfPresent(folder)?.isDirectory() ? readdirSync(folder).map((name) => join(folder, name)) : [];
  const paths = format === 'gguf' ? partPaths(path) : [path, join(path, 'onnx')].flatMap(filesIn);
  return paths.filter((file) => statIfPresent(file)?.isFile());
}

/** A folder of loose files can hold another model's projector, which the worker would pass over. */
function projectorFits(path: string, { family, keys }: Outline): boolean {
  if (projectorFault(path) !== undefined) return false;
  const settings = readGgufHeader(path).metadata.under('clip.');
  if (!findVisionFamily(projectorTypeOf(settings))?.textArchitectures.includes(family)) return false;
  const width = settings.value('vision.projection_dim');
  return width === undefined || Number(width) === Number(keys[`${family}.embedding_length`]);
}

/** Why the worker would refuse this projector, as far as its header shows. */
export function projectorFault(path: string): string | undefined {
  try {
    const type = projectorTypeOf(readGgufHeader(localModel(path).path).metadata.under('clip.'));
    return findVisionFamily(type) ? undefined : `the projector type ${quote(type)} is not supported`;
  } catch (error) {
    if (error instanceof CheckpointError) return error.message;
    throw error;
  }
}

/** Whether a projector that fits lies beside the model, or its folder is of a family with a tower. */
export function mayHaveVision({ path, format }: ResolvedModel, outline: Outline): boolean {
  if (format !== 'gguf') return findVisionFamily(outline.family) !== undefined;
  const folder = dirname(path);
  return projectorsBeside(basename(path), readdirSync(folder)).some((name) =>
    projectorFits(join(folder, name), outline),
  );
}
