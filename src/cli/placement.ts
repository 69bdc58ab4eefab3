/** Says where a model lies, in the same words for `fit`, `bench` and the start-up summary. */
import type { CardFacts, PlacementFacts } from '../../proto/generated/worker.js';
import { printable } from '../printable.js';

export type Row = [name: string, text: string];

export const size = (bytes: number): string =>
  bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;

export const rowsText = (rows: string[][]): string =>
  rows.map(([name = '', text = '']) => `${name.padEnd(9)}${printable(text)}\n`).join('');

export function describeContext(context: number, trainedContext: number, kvBytes: number, kvType: string): string {
  const trained = trainedContext > context ? ` (trained for ${trainedContext})` : '';
  return `${context} tokens${trained}; KV budget ${size(kvBytes)}${kvType && ` in ${kvType}`}`;
}

const layersText = (count: number): string => `${count} ${count === 1 ? 'layer' : 'layers'}`;

function describeCard(card: CardFacts): string {
  const { firstLayer, layers, spilledExpertLayers, cachedExperts, experts } = card;
  if (card.bytes === 0) return 'not used';
  const shares: Array<[string, number]> = [
    ['weights', card.weightBytes],
    ['cached experts', card.cacheBytes],
    ['staging', card.stagingBytes],
    ['KV', card.kvBytes],
    ['work', card.workBytes],
  ];
  const parts = [
    layers === 1 && `layer ${firstLayer}`,
    layers > 1 && `layers ${firstLayer} to ${firstLayer + layers - 1}`,
    `${size(card.bytes)} (${shares.flatMap(([name, bytes]) => (bytes > 0 ? `${name} ${size(bytes)}` : [])).join(', ')})`,
    spilledExpertLayers > 0 && `caches ${cachedExperts} of ${experts} experts in ${layersText(spilledExpertLayers)}`,
  ];
  return parts.filter(Boolean).join('; ');
}

function describeSpill({ cards, hostBytes, embeddingOnHost, busBytesPerSecond }: PlacementFacts): string {
  const dense = cards.reduce((total, card) => total + card.spilledDenseLayers, 0);
  const routed = cards.reduce((total, card) => total + card.spilledExpertLayers, 0);
  const parts = [
    routed > 0 && `the experts of ${layersText(routed)}`,
    dense > 0 && `the dense feed-forward weights of ${layersText(dense)}`,
    embeddingOnHost && 'the embedding',
  ].filter(Boolean);
  const bus = busBytesPerSecond ? `; the bus moves ${(busBytesPerSecond / 1e9).toFixed(1)} GB/s` : '';
  return `${size(hostBytes)} in main memory${parts.length > 0 ? `: ${parts.join(', ')}` : ''}${bus}`;
}

export function placementRows(placement: PlacementFacts): Row[] {
  const rows = placement.cards.map((card, index): Row => [`GPU ${index}`, describeCard(card)]);
  return placement.hostBytes > 0 ? [...rows, ['Spilled', describeSpill(placement)]] : rows;
}

/** None for a model that lies whole on one device. */
export function splitRows(placement: PlacementFacts | undefined): Row[] {
  const isSplit = placement && (placement.hostBytes > 0 || placement.cards.filter(({ bytes }) => bytes > 0).length > 1);
  return isSplit ? placementRows(placement) : [];
}
