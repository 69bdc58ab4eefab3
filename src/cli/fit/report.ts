/** What `fit` prints. */
import type { CardFacts } from '../../../proto/generated/worker.js';
import type { Plan } from '../../worker/addon.js';
import { placementOf } from '../../worker/placement.js';
import { describeContext, placementRows, type Row, size } from '../placement.js';
import { DoesNotFit, type Planned, type Quant } from './planner.js';

function describeReads({ cards, tokenGpuBytes, tokenHostBytes }: Plan): string {
  const fromHost = `${size(tokenHostBytes)} from main memory`;
  if (cards.length === 0) return `${fromHost} for a token`;
  const routing = cards.some(({ spilledExpertLayers }) => spilledExpertLayers > 0) ? ', if routing is even' : '';
  return `${size(tokenGpuBytes)} from the GPU and ${fromHost} for a token${routing}`;
}

export function planRows({ name, plan, weights, trainedContext, kvType, drafts, vision, notes }: Planned): Row[] {
  const placement = placementOf({ plan });
  return [
    ['Model', name],
    ['Weights', placement ? weights : `${weights}; ${size(plan.hostBytes)}`],
    ['Device', plan.device],
    ...(placement ? placementRows(placement) : []),
    ...(plan.memoryBytes > 0 ? [['Memory', `${size(plan.memoryBytes)} of main memory in all`] satisfies Row] : []),
    ['Context', describeContext(plan.context, trainedContext, plan.kvBytes, kvType)],
    ['Reads', describeReads(plan)],
    ['Drafts', drafts],
    ...(vision ? [['Vision', vision] satisfies Row] : []),
    ...notes.map((note): Row => ['Note', note]),
  ];
}

function fitOf(outcome: Plan | Error): string {
  if (outcome instanceof Error) return outcome instanceof DoesNotFit ? 'no' : 'unusable';
  return outcome.whole ? 'whole' : 'spilled';
}

export function quantRows(quants: Quant[]): string[][] {
  const rows = quants.map(({ name, fileBytes, outcome }) => {
    const start = [name, size(fileBytes), fitOf(outcome)];
    if (outcome instanceof Error) return start;
    const onCards = outcome.cards.map(({ bytes }) => size(bytes)).join(' + ');
    return [...start, `${outcome.context}`, onCards || '-', size(outcome.hostBytes)];
  });
  return [['QUANT', 'FILE', 'FITS', 'CONTEXT', 'ON THE GPU', 'WEIGHTS IN MAIN MEMORY'], ...rows];
}

export function unusableRows(quants: Quant[]): Row[] {
  return quants.flatMap(({ name, outcome }): Row[] =>
    outcome instanceof Error && !(outcome instanceof DoesNotFit) ? [['Note', `${name}: ${outcome.message}`]] : [],
  );
}

function cardJson(card: CardFacts): object {
  const snakeCase = (key: string): string => key.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return Object.fromEntries(Object.entries(card).map(([key, value]) => [snakeCase(key), value]));
}

export function outcomeJson(outcome: Plan | Error): object {
  if (outcome instanceof Error) return { fits: fitOf(outcome), reason: outcome.message };
  return {
    fits: fitOf(outcome),
    device: outcome.device,
    context: outcome.context,
    gpu_bytes: outcome.cards.map(({ bytes }) => bytes),
    host_bytes: outcome.hostBytes,
    memory_bytes: outcome.memoryBytes,
    kv_bytes: outcome.kvBytes,
    token_gpu_bytes: outcome.tokenGpuBytes,
    token_host_bytes: outcome.tokenHostBytes,
    chunk_tokens: outcome.chunkTokens,
    embedding_on_host: outcome.embeddingOnHost,
    cards: outcome.cards.map(cardJson),
  };
}

export function plannedJson({ name, plan, weights, trainedContext, kvType, drafts, vision }: Planned): object {
  const about = { weights, trained_context: trainedContext, kv_type: kvType, drafts, vision: vision ?? null };
  return { model: name, ...outcomeJson(plan), ...about };
}

export function quantJson({ name, fileBytes, outcome }: Quant): object {
  return { model: name, file_bytes: fileBytes, ...outcomeJson(outcome) };
}
