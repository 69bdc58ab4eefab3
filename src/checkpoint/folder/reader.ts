import { join } from 'node:path';
import { CheckpointError } from '../../../models/error.js';
import { isRecord, type Settings } from '../../../models/settings.js';
import { TensorTable } from '../../../models/tensor-table.js';
import { readFloats, readOptionalSettings, statIfPresent } from '../files.js';
import { findInfillTokens } from '../infill.js';
import { type CheckpointReader, distinctIds, profilesOf, readSamplingDefaults, suppressedIds } from '../reader.js';
import { isTokenTable, readInt64s, tokenMapName } from '../token-tables.js';
import { readTokenizerFile } from '../tokenizer-file.js';
import { modelOptFile, type Quantization, readQuantization } from './quantization.js';
import { joinQuantized } from './quantized-tensors.js';
import { readSafetensors } from './safetensors.js';
import { readFolderTemplates } from './templates.js';

type Role = 'bos' | 'eos';

/** A key such as `eos_token_id` holds one id or a list. A negative id means none. */
function idsIn(settings: Settings, role: Role): number[] {
  const key = `${role}_token_id`;
  const ids: unknown[] = [settings.value(key) ?? []].flat();
  if (!ids.every(Number.isInteger)) settings.refuse(key, 'which is not a token id or a list of them');
  return (ids as number[]).filter((id) => id >= 0);
}

/** A special token is written as its spelling, or as an object that holds it. */
function spellingIn(settings: Settings, role: Role): string | undefined {
  const token = settings.value(`${role}_token`);
  const spelling = isRecord(token) ? token.content : token;
  return typeof spelling === 'string' ? spelling : undefined;
}

export function folderReader(folder: string): CheckpointReader {
  if (!statIfPresent(join(folder, 'config.json'))) throw new CheckpointError('the folder has no config.json');
  const read = (file: string): Settings => readOptionalSettings(join(folder, file));
  const config = read('config.json');
  const generation = read('generation_config.json');
  const tokenizerConfig = read('tokenizer_config.json');
  const spellingOf = (role: Role): string | undefined =>
    spellingIn(tokenizerConfig, role) ?? spellingIn(read('special_tokens_map.json'), role);
  // config.json comes last, because it can name a token that never ends a turn.
  const idOf = (role: Role, find: (spelling: string) => number | undefined): number | undefined => {
    const spelling = spellingOf(role);
    return (
      (spelling === undefined ? undefined : find(spelling)) ?? idsIn(generation, role)[0] ?? idsIn(config, role)[0]
    );
  };
  const findInTokenizerConfig = (spelling: string): number | undefined => {
    const tokens = Object.entries(tokenizerConfig.value('added_tokens_decoder') ?? {});
    const id = tokens.find(([key, token]) => /^\d+$/.test(key) && token?.content === spelling)?.[0];
    return id === undefined ? undefined : Number(id);
  };
  const quantization = (): Quantization | undefined => readQuantization(config, read(modelOptFile));

  return {
    architecture() {
      quantization();
      return config.text('model_type') ?? config.text('speculators_model_type') ?? config.missing('model_type');
    },
    source(dataFolder) {
      const stored = readSafetensors(folder, dataFolder ?? folder);
      const weights = stored.filter(({ name, type }) => !isTokenTable(name, type));
      const map = stored.find(({ name, type }) => name === tokenMapName && isTokenTable(name, type));
      return {
        format: 'safetensors',
        settings: config,
        tensors: new TensorTable(joinQuantized(weights, quantization())),
        readFloats,
        readTokenMap: () => map && readInt64s(map, map.columns),
      };
    },
    tokenizer: (mends) => readTokenizerFile(join(folder, 'tokenizer.json'), mends?.omitted),
    specialIds: () => ({ bosId: idOf('bos', findInTokenizerConfig), eosId: idOf('eos', findInTokenizerConfig) }),
    tokenRoles(tokenizer, family) {
      const { leadingToken } = tokenizer;
      const bosId =
        (leadingToken === undefined ? undefined : tokenizer.idOf(leadingToken)) ?? idOf('bos', tokenizer.idOf);
      const eosId = idOf('eos', tokenizer.idOf);
      const listed = idsIn(generation, 'eos');
      const needsConfig = listed.length === 0 && spellingOf('eos') === undefined;
      const spelledStops = profilesOf(family, tokenizer)
        .filter(({ completesFolders }) => completesFolders)
        .flatMap(({ stopTokens }) => stopTokens.map(tokenizer.idOf));
      return {
        bosId,
        eosId,
        infill: findInfillTokens(tokenizer.idOf),
        addBos: bosId !== undefined && (tokenizerConfig.flag('add_bos_token') ?? leadingToken !== undefined),
        stopTokenIds: distinctIds([eosId, ...(needsConfig ? idsIn(config, 'eos') : listed), ...spelledStops]),
        suppressedTokenIds: suppressedIds(generation, tokenizer),
      };
    },
    chatTemplates: () => readFolderTemplates(folder),
    samplingDefaults: () =>
      readSamplingDefaults(generation, {
        temperature: 'temperature',
        topP: 'top_p',
        topK: 'top_k',
        minP: 'min_p',
        repetitionPenalty: 'repetition_penalty',
      }),
  };
}
