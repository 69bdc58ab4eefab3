import type { ServeSettings } from '../../settings/types.js';
import { samplingInForce } from '../../turn/defaults.js';
import { writeJson } from '../../turn/json.js';
import type { TurnService } from '../../turn/service.js';
import { describeContext, rowsText, size, splitRows } from '../placement.js';
import type { Served } from './open-model.js';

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

function modelRows(service: TurnService): string[][] {
  const { facts } = service;
  const { vision, states } = facts;
  return [
    ['Model', service.modelId],
    ['Weights', `${facts.weights}; ${size(facts.weightBytes)}`],
    ['Device', facts.device],
    ...splitRows(facts.placement),
    ['Context', describeContext(facts.maxContext, facts.trainedContext, facts.kvBytes, facts.kvType)],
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
  ];
}

function libraryRows({ library }: Served, { maxLoaded, keepAlive }: ServeSettings): string[][] {
  const pinned = library.loaded.filter(({ entry }) => entry.isPinned).map(({ entry }) => entry.name);
  const idle = Number.isFinite(keepAlive) ? `, until it is idle for ${keepAlive / 1000} s` : '';
  return [
    ['Library', `${library.entries.length} found, as "rekindle list" shows; ${maxLoaded} loaded at a time${idle}`],
    ...(pinned.length > 0 ? [['Pinned', pinned.join(', ')]] : []),
  ];
}

export function startUpSummary(served: Served, flags: ServeSettings, url: string): string {
  const { service, embedder, reranker, notes, skipped = [] } = served;
  const embedding = embedder?.supervisor.facts.embedding;
  const rows = [
    ...(flags.library ? libraryRows(served, flags) : []),
    ...(service ? modelRows(service) : []),
    ...(embedding
      ? [['Embeds', `${embedder.name}; ${embedding.dimensions} dimensions, ${embedding.pooling} pooling`]]
      : []),
    ...(reranker ? [['Reranks', reranker.name]] : []),
    ...skipped.map((line) => ['Skipped', line]),
    ...notes.map((note) => ['Note', note]),
  ];
  return `${rowsText(rows)}Listening on ${url}\n`;
}
