import { requireWindows } from '../blocks/windows.js';
import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import { textModelNames } from '../layer-tensors.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { AttentionSpec, ModelSpec } from '../spec.js';
import { chatMl } from './chat-profiles.js';
import { llamaPairing } from './llama.js';

const textModels = ['mistral', 'ministral', 'ministral3'];

function readGrowth(settings: Settings | undefined, rateKey: string, periodKey: string): AttentionSpec['queryGrowth'] {
  if (!settings?.value(rateKey)) return undefined;
  const rate = settings.positive(rateKey) ?? settings.missing(rateKey);
  return { rate, period: settings.integer(periodKey) ?? settings.missing(periodKey) };
}

function fromGguf(source: ModelSource): ModelSpec {
  const queryGrowth = readGrowth(
    source.settings,
    'attention.temperature_scale',
    'rope.scaling.original_context_length',
  );
  return describeDecoder(source, { pairing: llamaPairing(source), attention: () => ({ queryGrowth }) });
}

function fromFolder(whole: ModelSource): ModelSpec {
  const text = whole.settings.object('text_config') ?? whole.settings;
  if (!textModels.includes(text.text('model_type') ?? 'mistral')) {
    text.refuse('model_type', `but only ${textModels.join(', ')} are supported`);
  }
  whole.tensors.ignore(/^(model\.)?(vision_tower|multi_modal_projector)\./);
  const names = textModelNames(whole.tensors);
  // The two configs may disagree, and transformers uses a head that the file has.
  const mayTie = (text.flag('tie_word_embeddings') || whole.settings.flag('tie_word_embeddings')) !== false;
  const isTied = mayTie && !whole.tensors.has(`${names.head}.weight`);
  const source = { ...whole, settings: text.with({ tie_word_embeddings: isTied }) };
  const windows = text.value('sliding_window') ? requireWindows(source, readSizes(source).layers, () => true) : [];
  const rope = text.object('rope_scaling') ?? text.object('rope_parameters');
  const queryGrowth = readGrowth(rope, 'llama_4_scaling_beta', 'original_max_position_embeddings');
  return describeDecoder(source, {
    pairing: llamaPairing(source),
    names,
    attention: ({ index }) => ({ window: windows[index], queryGrowth }),
  });
}

/** The text models of Mistral, Mistral Small, Devstral and Ministral. The older ones' GGUF files are plain `llama`. */
export const mistral: Family = {
  architectures: [...textModels, 'mistral3'],
  chatProfiles: [{ marker: '[INST]', stopTokens: ['</s>'] }, chatMl],
  describe: (source) => (source.format === 'gguf' ? fromGguf(source) : fromFolder(source)),
};
