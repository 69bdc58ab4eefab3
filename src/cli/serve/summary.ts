import { printable } from '../../printable.js';
import type { TurnService } from '../../turn/service.js';
import { STARTER_NOTE } from './starter.js';

const size = (bytes: number): string =>
  bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;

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
    ['Chat', service.chat?.dialect.description ?? 'no template'],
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
