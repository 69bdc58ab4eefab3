/** Reads and checks a checkpoint for the worker. The weights stay on disk: the engine gets a table of them. */
import { dirname, join, resolve } from 'node:path';
import { CheckpointError } from '../../models/error.js';
import { isDflash } from '../../models/families/dflash.js';
import { findAssistant, findFamily } from '../../models/families/index.js';
import type { Family, SamplingDefaults, TokenMends } from '../../models/family.js';
import type { Settings } from '../../models/settings.js';
import type { ModelSpec } from '../../models/spec.js';
import { statIfPresent } from './files.js';
import { ggufReader } from './gguf/reader.js';
import { checkQuantizeApplies, localModel, withReader } from './local.js';
import type { CheckpointReader } from './reader.js';
import { readTokenizerFile, type TokenizerText } from './tokenizer-file.js';
import type { Checkpoint, OpenOptions, ResolvedModel, Vocabulary } from './types.js';
import { describeWeights, quantizeAtLoad } from './weights.js';

export type * from './types.js';

export function dataFolder(dataPath: string): string {
  const stats = statIfPresent(dataPath);
  if (!stats) throw new CheckpointError(`the data path ${dataPath} does not exist`);
  return resolve(stats.isDirectory() ? dataPath : dirname(dataPath));
}

function readTokenizer(
  model: ResolvedModel,
  reader: CheckpointReader,
  path: string | undefined,
  mends?: TokenMends,
): TokenizerText {
  if (!path || resolve(path) === model.path) return reader.tokenizer(mends);
  if (/\.gguf$/i.test(path)) return ggufReader(path).tokenizer(mends);
  return readTokenizerFile(statIfPresent(path)?.isDirectory() ? join(path, 'tokenizer.json') : path, mends?.omitted);
}

function readVocabulary(
  reader: CheckpointReader,
  tokenizer: TokenizerText,
  family: Family,
  spec: ModelSpec,
): Vocabulary {
  const { json, parts, tokenCount } = tokenizer;
  if (tokenCount === 0 || tokenCount > spec.embedding.rows) {
    throw new CheckpointError(
      `the tokenizer has ${tokenCount} tokens, but the embedding has ${spec.embedding.rows} rows`,
    );
  }
  const roles = reader.tokenRoles(tokenizer, family);
  const stray = [roles.bosId ?? 0, ...roles.stopTokenIds].find((id) => id >= tokenCount);
  if (stray !== undefined)
    throw new CheckpointError(`the special token ${stray} is not among the ${tokenCount} tokens`);
  const addBos = roles.addBos || (roles.bosId !== undefined && family.tokenMends?.needsBos === true);
  return { ...roles, addBos, tokenizerJson: json, tokenizerParts: parts, tokenCount };
}

/** The two are never mixed, because a checkpoint that sets a temperature may mean top-k to be off. */
function samplingOf(reader: CheckpointReader, { samplingAdvice }: Family): SamplingDefaults {
  const own = reader.samplingDefaults();
  return Object.keys(own).length > 0 ? own : { ...samplingAdvice };
}

export function refuseDraft(architecture: string, settings?: Settings): void {
  const kind = isDflash(architecture, settings) ? 'a DFlash draft' : findAssistant(architecture) && 'an assistant';
  if (kind) throw new CheckpointError(`it is ${kind}: give it with --draft-path, beside its target`);
}

/** The network as its family describes it, with the tensors still in their stored types. */
export function describeNetwork(reader: CheckpointReader, dataPath?: string): { family: Family; spec: ModelSpec } {
  const architecture = reader.architecture();
  refuseDraft(architecture);
  const family = findFamily(architecture);
  const source = reader.source(dataPath ? dataFolder(dataPath) : undefined);
  refuseDraft(architecture, source.settings);
  const spec = family.describe(source);
  source.tensors.checkAllTaken(architecture);
  return { family, spec };
}

/** Throws a `CheckpointError` for anything that is missing, damaged or unsupported. */
export function openCheckpoint(path: string, options: OpenOptions = {}): Checkpoint {
  const { quantize, dataPath, tokenizerPath, draftPath } = options;
  const model = localModel(path);
  return withReader(model, (reader) => {
    if (quantize) checkQuantizeApplies(model, draftPath);
    const { family, spec } = describeNetwork(reader, dataPath);
    if (model.format === 'folder') quantizeAtLoad(spec, quantize ?? 'q8_0');
    return {
      name: model.name,
      spec,
      weights: describeWeights(spec),
      ...readVocabulary(reader, readTokenizer(model, reader, tokenizerPath, family.tokenMends), family, spec),
      ...reader.chatTemplates(),
      samplingDefaults: samplingOf(reader, family),
    };
  });
}
