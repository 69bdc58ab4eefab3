/** Which settings a model in a library can have for itself. */
import { type Flag, SERVE_FLAGS } from './flags.js';
import type { ServeSettings } from './types.js';

type Name = keyof ServeSettings;

const MODEL_GROUPS = ['Model', 'Chat', 'Sampling', 'Engine', 'Supervision', 'Speculation', 'Images'];

/** Those in these groups that all models share, or that a settings file spells as `path` and `aliases`. */
const SHARED: string[] = [
  'modelPath',
  'modelId',
  'embeddingModel',
  'rerankModel',
  'kvDisk',
  'maxImages',
  'maxImageBytes',
];

/** The keys of a settings file. */
export const MODEL_FLAGS: Flag[] = SERVE_FLAGS.filter(
  ({ group, name }) => name === 'keepAlive' || (MODEL_GROUPS.includes(group) && !SHARED.includes(name)),
);

/** These fit one checkpoint, so on the command line of a library they hold for MODEL alone. */
export const CHECKPOINT_SETTINGS: Name[] = [
  'tokenizerPath',
  'dataPath',
  'bosId',
  'eosId',
  'hfTokenizer',
  'chatTemplate',
  'toolParser',
  'draftPath',
  'artifactMode',
  'dflashBlockLength',
  'dflashNDraft',
  'dflashDraftArgmax',
  'mmprojPath',
  'posEmbedPath',
];
