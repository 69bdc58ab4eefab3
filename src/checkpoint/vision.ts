/** Finds and reads a model's vision tower: in its own folder, or in a projector file. */
import { readdirSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { Settings } from '../../models/settings.js';
import type { Tensor } from '../../models/spec.js';
import { byteSize } from '../../models/tensor-table.js';
import { findVisionFamily, visionFamilies } from '../../models/vision/families.js';
import type { TowerSpec, Vision, VisionSource } from '../../models/vision/spec.js';
import { fileSize, readOptionalSettings } from './files.js';
import { projectorsBeside } from './gguf/choose.js';
import { localModel, withReader } from './local.js';
import { dataFolder } from './open.js';
import type { Checkpoint, OpenOptions } from './types.js';

export interface VisionOptions extends Pick<OpenOptions, 'quantize' | 'dataPath'> {
  textOnly?: boolean;
  mmprojPath?: string;
  posEmbedPath?: string;
  maxImageTokens?: number;
}

export interface VisionCheckpoint extends Vision {
  /** Where the tower came from, for people. */
  name: string;
}

type Reading = Pick<VisionSource, 'text' | 'maxTokens'> & Pick<Checkpoint, 'tokenizerJson'>;

/** `settings` are a projector's keys under `clip.`. */
export function projectorTypeOf(settings: Settings): string {
  return settings.text('vision.projector_type') ?? settings.text('projector_type') ?? '';
}

/** Widths alone would let a projector pass for that of an unrelated model in the same folder. */
function checkPlaceholder({ recipe: { placeholder } }: Vision, { tokenizerJson }: Reading): void {
  if (tokenizerJson.includes(JSON.stringify(placeholder))) return;
  throw new CheckpointError(`it is for another model, since the tokenizer has no ${placeholder}`);
}

function openProjector(path: string, reading: Reading): VisionCheckpoint {
  const model = localModel(path);
  if (model.format !== 'gguf') throw new CheckpointError(`--mmproj-path needs a GGUF file, and ${path} is a folder`);
  return withReader(model, (reader) => {
    if (reader.architecture() !== 'clip') throw new CheckpointError('it is not a vision projector');
    const source = reader.source(undefined);
    const { settings, tensors } = source;
    const type = projectorTypeOf(settings);
    const family = findVisionFamily(type);
    if (!family) {
      const known = visionFamilies.map(({ architectures }) => architectures.at(-1)).join(', ');
      throw new CheckpointError(`the projector type ${quote(type)} is not supported; these are: ${known}`);
    }
    const vision = family.describe({ ...source, ...reading, preprocessor: Settings.of(path, {}) });
    tensors.checkAllTaken(type);
    checkPlaceholder(vision, reading);
    return { ...vision, name: model.name };
  });
}

/** An error in the tower reaches every row of an image, so it keeps 8 bits whatever the text model gets. */
function quantizeLayers({ layers }: TowerSpec): void {
  for (const { query, key, value, output, gate, up, down } of layers) {
    for (const { weight } of [query, key, value, output, gate ?? up, up, down]) {
      if (weight.columns % 32 === 0) weight.quantizeTo = 'Q8_0';
    }
  }
}

function openFolderTower(path: string, options: VisionOptions, reading: Reading): VisionCheckpoint | undefined {
  return withReader(localModel(path), (reader) => {
    const architecture = reader.architecture();
    const family = findVisionFamily(architecture);
    if (!family) return undefined;
    const source = reader.source(options.dataPath ? dataFolder(options.dataPath) : undefined);
    source.tensors.ignore(new RegExp(`^(?!${family.tensorNames.source})`));
    if (source.tensors.isEmpty) return undefined;
    const preprocessor =
      readOptionalSettings(join(path, 'processor_config.json')).object('image_processor') ??
      readOptionalSettings(join(path, 'preprocessor_config.json'));
    const vision = family.describe({ ...source, ...reading, preprocessor });
    source.tensors.checkAllTaken(architecture);
    if (options.quantize !== 'none') quantizeLayers(vision.tower);
    return { ...vision, name: "the model's own tower" };
  });
}

/** A file that nobody named may be another model's, so it is passed over where a named one would be an error. */
function findProjector(path: string, reading: Reading, notes: string[]): VisionCheckpoint | undefined {
  for (const name of projectorsBeside(basename(path), readdirSync(dirname(path)))) {
    try {
      return openProjector(join(dirname(path), name), reading);
    } catch (error) {
      if (!(error instanceof CheckpointError)) throw error;
      notes.push(`a projector beside the model is not used: ${error.message}`);
    }
  }
  return undefined;
}

function positionTable(path: string, { rows, columns }: Tensor): Tensor {
  const table: Tensor = { name: basename(path), file: resolve(path), offset: 0, type: 'F32', rows, columns };
  if (fileSize(path) === byteSize(table)) return table;
  throw new CheckpointError(
    `--pos-embed-path: ${path} has ${fileSize(path)} bytes, but a table of ${rows} by ${columns} floats has ${byteSize(table)}`,
  );
}

/** Undefined for a model without vision. */
export function openVision(
  modelPath: string,
  { spec: { embedding, finalNorm }, tokenizerJson }: Checkpoint,
  options: VisionOptions = {},
  notes: string[] = [],
): VisionCheckpoint | undefined {
  if (options.textOnly) {
    if (options.mmprojPath === undefined && options.posEmbedPath === undefined) return undefined;
    throw new CheckpointError('--text-only cannot be used with --mmproj-path or --pos-embed-path');
  }
  const { path, format } = localModel(modelPath);
  const reading = {
    text: { width: embedding.columns, normEpsilon: finalNorm.epsilon },
    maxTokens: options.maxImageTokens,
    tokenizerJson,
  };
  let vision: VisionCheckpoint | undefined;
  if (options.mmprojPath !== undefined) vision = openProjector(options.mmprojPath, reading);
  else vision = format === 'gguf' ? findProjector(path, reading, notes) : openFolderTower(path, options, reading);
  if (options.posEmbedPath === undefined) return vision;
  if (!vision) throw new CheckpointError(['--pos-embed-path needs a vision model', ...notes].join('; '));
  vision.tower.positions = positionTable(options.posEmbedPath, vision.tower.positions);
  return vision;
}
