import { printable } from '../../printable.js';
import { samplingInForce } from '../../turn/defaults.js';
import { writeJson } from '../../turn/json.js';
import type { TurnService } from '../../turn/service.js';
import { STARTER_NOTE } from './starter.js';

const size = (bytes: number): string =>
  bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;

/** Settings that are off are left out, except for the two that every sampler has. */
function describeSampling({ defaults, facts }: TurnService): string {
  const values = samplingInForce(defaults, facts.samplingDefaults);
  const parts = [
    `temperature ${values.temperature}`,
    `top-p ${values.topP}`,
    values.topK !== 0 && `top-k ${values.topK}`,
    values.minP !== 0 && `min-p ${values.minP}`,
    values.repetitionPenalty !== 1 && `repetition penalty ${values.repetitionPenalty}`,
    values.frequencyPenalty !== 0 && `frequency penalty ${values.frequencyPenalty}`,
    values.presencePenalty !== 0 && `presence penalty ${values.presencePenalty}`,
  ];
  return parts.filter(Boolean).join(', ') + (defaults.maxTokens ? `; up to ${defaults.maxTokens} tokens a reply` : '');
}

function describeChat({ chat, defaults: { templateVariables } }: TurnService): string {
  if (!chat) return 'no template';
  return chat.dialect.description + (templateVariables.size > 0 ? `; variables ${writeJson(templateVariables)}` : '');
}

export function startUpSummary(
  service: TurnService,
  url: string,
  isStarter: boolean,
  embeddingModelId?: string,
): string {
  const { facts } = service;
  const { embedding, vision, states } = facts;
  const trained = facts.trainedContext > facts.maxContext ? ` (trained for ${facts.trainedContext})` : '';
  const kvType = facts.kvType ? ` in ${facts.kvType}` : '';
  const rows = [
    ['Model', service.modelId],
    ['Weights', `${facts.weights}; ${size(facts.weightBytes)}`],
    ['Device', facts.device],
    ['Context', `${facts.maxContext} tokens${trained}; KV budget ${size(facts.kvBytes)}${kvType}`],
    ...(states
      ? [['States', `${size(states.bytes)} each; ${states.running} running and ${states.snapshots} snapshots`]]
      : []),
    ...(facts.savedKv ? [['Saves', `KV in ${facts.savedKv.folder}`]] : []),
    ...(facts.drafts ? [['Drafts', facts.drafts]] : []),
    ['Chat', describeChat(service)],
    ['Sampling', describeSampling(service)],
    ...(vision
      ? [
          [
            'Vision',
            `${vision.source}; up to ${vision.maxTokens} tokens an image; ${size(vision.workingBytes)} set aside`,
          ],
        ]
      : []),
    ...(embedding
      ? [['Embeds', `${embeddingModelId}; ${embedding.dimensions} dimensions, ${embedding.pooling} pooling`]]
      : []),
    ...[...service.notes, ...(isStarter ? [STARTER_NOTE] : [])].map((note) => ['Note', note]),
  ];
  return `${rows.map(([name, value]) => `${name?.padEnd(9)}${printable(value ?? '')}\n`).join('')}Listening on ${url}\n`;
}
