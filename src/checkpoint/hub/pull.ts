/** Decides which files of a repository a name stands for. */
import { basename, dirname } from 'node:path';
import { CheckpointError } from '../../../models/error.js';
import { isDflash } from '../../../models/families/dflash.js';
import { findAssistant, findFamily } from '../../../models/families/index.js';
import { embeddingFilesOf, hasOnnxModel, OnlyEmbedsError } from '../embedding-model.js';
import { readOptionalSettings } from '../files.js';
import { modelOptFile } from '../folder/quantization.js';
import { folderReader } from '../folder/reader.js';
import { readShardNames, shardIndex, singleShard } from '../folder/safetensors.js';
import { templateFiles } from '../folder/templates.js';
import { chooseGguf, chooseGgufFile, draftsBeside, ggufModels, projectorsBeside } from '../gguf/choose.js';
import { inspectGguf } from '../gguf/inspect.js';
import { partPaths } from '../gguf/split.js';
import type { ListedQuant, ResolveOptions } from '../types.js';
import type { HubName } from './name.js';
import { type Chosen, obtain } from './obtain.js';
import type { Revision } from './revision.js';

const tokenizerFiles = ['generation_config.json', 'tokenizer.json', 'special_tokens_map.json', ...templateFiles];
const preprocessorFiles = ['preprocessor_config.json', 'processor_config.json'];
const wholeFolder: Chosen = { entry: '' };

/** Throws before gigabytes are spent on a network that cannot run. */
function checkFolder(revision: Revision): void {
  if (!revision.paths.includes(singleShard) && !revision.paths.includes(shardIndex)) {
    throw new CheckpointError('the repository has neither a GGUF model nor safetensors weights');
  }
  const architecture = folderReader(revision.localPath('')).architecture();
  const config = readOptionalSettings(revision.localPath('config.json'));
  if (isDflash(architecture, config) || findAssistant(architecture)) return;
  findFamily(architecture).checkConfig?.(config);
}

/** Many language models have an ONNX file too, so the class in the config tells them apart. */
function isEmbeddingModel(revision: Revision): boolean {
  if (!hasOnnxModel(revision.paths)) return false;
  if (revision.paths.includes('modules.json')) return true;
  const classes = readOptionalSettings(revision.localPath('config.json')).texts('architectures') ?? [];
  return !classes.some((name) => /(CausalLM|LMHeadModel|ConditionalGeneration)$/.test(name));
}

async function fetchFolder(revision: Revision, { needsTokenizer }: ResolveOptions): Promise<Chosen> {
  await revision.fetchIfListed(['config.json', modelOptFile]);
  try {
    checkFolder(revision);
  } catch (error) {
    throw isEmbeddingModel(revision) ? new OnlyEmbedsError() : error;
  }
  if (needsTokenizer && !revision.paths.includes('tokenizer.json')) {
    throw new CheckpointError(
      'the repository has no tokenizer.json: pass --tokenizer-path, or take a GGUF of the model',
    );
  }
  await revision.fetchIfListed([...tokenizerFiles, ...preprocessorFiles]);
  const isSharded = !revision.paths.includes(singleShard);
  if (isSharded) await revision.fetch([shardIndex]);
  await revision.fetchWeights(isSharded ? readShardNames(revision.localPath(shardIndex)) : [singleShard]);
  return wholeFolder;
}

async function fetchGguf(revision: Revision, parts: [string, ...string[]], options: ResolveOptions): Promise<Chosen> {
  const [entry] = parts;
  const { takesMtp } = options.unchecked
    ? { takesMtp: false }
    : await inspectGguf(parts, (path) => revision.ggufHeader(path), options);
  const draft = draftsBeside(entry, revision.paths).find((path) => takesMtp || !/^mtp-/i.test(basename(path)));
  const [projector] = projectorsBeside(entry, revision.paths);
  const companions = [draft, options.textOnly ? undefined : projector];
  await revision.fetchWeights(parts);
  // The worker looks for them only beside the model.
  await revision.fetch(
    companions.filter((path) => path !== undefined),
    dirname(entry),
  );
  return { entry, ...(options.textOnly && projector !== undefined && { lacksProjector: true }) };
}

/** The local path of a GGUF file or a folder. */
export function pullModel(name: HubName, options: ResolveOptions): Promise<string> {
  const { quant, file } = name;
  return obtain('model', name, options, async (revision) => {
    if (file?.endsWith('.safetensors') && revision.paths.includes(file)) return fetchFolder(revision, options);
    const parts = file ? chooseGgufFile(revision.paths, file) : chooseGguf(revision.paths, quant);
    return parts ? fetchGguf(revision, parts, options) : fetchFolder(revision, options);
  });
}

/** The repository's GGUF models, the smallest first. Only their headers are fetched, and only on demand. */
export async function listQuants(
  { repository, revision }: HubName,
  options: ResolveOptions & { headersIn: string },
): Promise<ListedQuant[]> {
  let quants: ListedQuant[] = [];
  await obtain('quants', { repository, revision }, options, async (listed) => {
    const files = ggufModels(listed.paths);
    quants = files.map((file) => ({
      file,
      files,
      bytes: partPaths(file).reduce((total, part) => total + listed.sizeOf(part), 0),
      fetch: async () => listed.localPath((await fetchGguf(listed, partPaths(file), options)).entry),
    }));
    return wholeFolder;
  });
  return quants.sort((a, b) => a.bytes - b.bytes);
}

/** A local folder with the repository's sentence-embedding model. */
export function pullEmbeddingModel({ repository, revision }: HubName, options: ResolveOptions): Promise<string> {
  return obtain('embedding', { repository, revision }, options, async (listed) => {
    await listed.fetch(embeddingFilesOf(listed.paths));
    return wholeFolder;
  });
}

/** A local folder with the repository's template files. */
export function pullTemplates({ repository, revision }: HubName, options: ResolveOptions): Promise<string> {
  return obtain('templates', { repository, revision }, options, async (listed) => {
    if (!templateFiles.some((file) => listed.paths.includes(file))) {
      throw new CheckpointError('it has no chat template file');
    }
    await listed.fetchIfListed(templateFiles);
    return wholeFolder;
  });
}
