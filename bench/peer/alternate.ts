/** Compares on a noisy machine: by turns, and with the ratio taken within each round. */
import { median } from '../../src/cli/bench/measure.js';

export interface Entrant {
  name: string;
  measure(round: number): Promise<number>;
}

export interface Comparison {
  ours: number;
  peer: number;
  /** The best of the peers. */
  peerName: string;
  /** The median over the rounds. Above 1, we are ahead. */
  ratio: number;
  ratios: number[];
}

/** Every peer runs in the first two rounds, and the best two go on. */
const FINALISTS = 2;

export async function alternate(
  ours: Entrant,
  peers: Entrant[],
  rounds: number,
  lowerIsBetter = false,
): Promise<Comparison> {
  return (await alternateWithEach(ours, [peers], rounds, lowerIsBetter))[0] as Comparison;
}

/** Each group is one engine in several settings. All are compared with the same rounds of ours. */
export async function alternateWithEach(
  ours: Entrant,
  groups: Entrant[][],
  rounds: number,
  lowerIsBetter = false,
): Promise<Comparison[]> {
  const scores = new Map([ours, ...groups.flat()].map((entrant): [Entrant, number[]] => [entrant, []]));
  const of = (entrant: Entrant): number[] => scores.get(entrant) as number[];
  const lead = (a: number, b: number): number => (lowerIsBetter ? b / a : a / b);
  let fields = groups;
  for (let round = 0; round < rounds; round++) {
    for (const entrant of round % 2 === 0 ? [...fields.flat(), ours] : [ours, ...fields.flat().toReversed()]) {
      of(entrant).push(await entrant.measure(round));
    }
    fields = fields.map((field) =>
      field.toSorted((a, b) => lead(median(of(b)), median(of(a))) - 1).slice(0, round > 0 ? FINALISTS : undefined),
    );
  }
  return fields.map(([first]) => {
    const best = first as Entrant;
    const ratios = of(ours).map((score, round) => lead(score, of(best)[round] as number));
    return { ours: median(of(ours)), peer: median(of(best)), peerName: best.name, ratio: median(ratios), ratios };
  });
}
