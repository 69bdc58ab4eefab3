import { CheckpointError } from '../../../models/error.js';
import type { Tensor } from '../../../models/spec.js';
import { TensorTable } from '../../../models/tensor-table.js';
import { readFloats } from '../files.js';
import { findInfillTokens } from '../infill.js';
import {
  type CheckpointReader,
  distinctIds,
  normalTemplate,
  profilesOf,
  readSamplingDefaults,
  suppressedIds,
} from '../reader.js';
import type { SpecialIds } from '../types.js';
import { type GgufHeader, readGgufHeader } from './header.js';
import { withoutOllamaSpellings } from './ollama.js';
import { partPaths } from './split.js';
import { joinScales, readGgufTensors, readTokenMap } from './tensors.js';
import { addsBos, buildTokenizer } from './tokenizer.js';

/** How a file says that it has no such token. */
const noToken = 2 ** 32 - 1;

/** `path` may be any part of a split model. */
export function ggufReader(path: string): CheckpointReader {
  const header = withoutOllamaSpellings(readGgufHeader(partPaths(path)[0]));
  return headerReader(header, () => readGgufTensors(header));
}

/** `header` is that of the first part, and `readTensors` gives the tensors of all parts. */
export function headerReader(header: GgufHeader, readTensors: () => Tensor[]): CheckpointReader {
  const { metadata } = header;
  const tokenizerKeys = metadata.under('tokenizer.ggml.');
  const architecture = (): string => metadata.text('general.architecture') ?? metadata.missing('general.architecture');
  const tokenId = (role: string): number | undefined => {
    const key = `${role}_token_id`;
    return tokenizerKeys.value(key) === noToken ? undefined : tokenizerKeys.integer(key, 0);
  };
  const specialIds = (): SpecialIds => ({ bosId: tokenId('bos'), eosId: tokenId('eos') });

  return {
    architecture,
    specialIds,
    source() {
      const rotated = header.keys.find((key) => key.startsWith('prism.hadamard.'));
      if (rotated)
        throw new CheckpointError(`it has ${rotated}, so its matrices expect rotated inputs, which is not supported`);
      return {
        format: 'gguf',
        settings: metadata.under(`${architecture()}.`),
        tensors: new TensorTable(joinScales(readTensors())),
        readFloats,
        readTokenMap: () => readTokenMap(header),
        maskToken: () => tokenId('mask'),
      };
    },
    tokenizer: (mends) => buildTokenizer(tokenizerKeys, mends),
    tokenRoles(tokenizer, family) {
      const profiles = profilesOf(family, tokenizer);
      const spelledStops = profiles.flatMap(({ stopTokens }) => stopTokens.map(tokenizer.idOf));
      const neverStop = profiles.flatMap(({ neverStop = [] }) => neverStop.map(tokenizer.idOf));
      return {
        ...specialIds(),
        // A wrong id costs the model its infill, and not its load.
        infill: findInfillTokens(tokenizer.idOf, (key) => {
          const id = Number(tokenizerKeys.value(`${key}_token_id`));
          return id === id >>> 0 && id < tokenizer.tokenCount ? id : undefined;
        }),
        addBos: tokenId('bos') !== undefined && addsBos(tokenizerKeys),
        stopTokenIds: distinctIds([...['eos', 'eot', 'eom'].map(tokenId), ...spelledStops]).filter(
          (id) => !neverStop.includes(id),
        ),
        suppressedTokenIds: suppressedIds(tokenizerKeys, tokenizer),
      };
    },
    chatTemplates: () => ({
      chatTemplate: normalTemplate(metadata.text('tokenizer.chat_template')),
      toolChatTemplate: normalTemplate(metadata.text('tokenizer.chat_template.tool_use')),
    }),
    samplingDefaults: () =>
      readSamplingDefaults(metadata.under('general.sampling.'), {
        temperature: 'temp',
        topP: 'top_p',
        topK: 'top_k',
        minP: 'min_p',
        repetitionPenalty: 'penalty_repeat',
      }),
  };
}
