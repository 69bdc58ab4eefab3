/** What a scripted worker says of a model on two of three cards, whose experts are spilled. */
const GiB = 2 ** 30;

const cards = [
  {
    ...{ layers: 20, bytes: 7 * GiB, weightBytes: GiB, cacheBytes: 4 * GiB, stagingBytes: GiB / 2, kvBytes: GiB },
    ...{ workBytes: GiB / 2, spilledExpertLayers: 20, cachedExperts: 40, experts: 128 },
  },
  { firstLayer: 20, layers: 1, bytes: 3 * GiB, weightBytes: 2 * GiB, kvBytes: GiB },
  {},
];

export const spilledFacts = {
  device: 'cuda (two cards)',
  placement: { cards, hostBytes: 15 * GiB, embeddingOnHost: true, busBytesPerSecond: 24.5e9 },
};

export const spilledTraffic = { hits: 900, misses: 300, fetchedBytes: 5 * GiB, cpuBytes: 2 * GiB };
