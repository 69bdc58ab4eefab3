/** DFlash, DFlash2 and DSpark drafts, from folders and GGUF. They borrow the target's embedding, and most its head. */

import { describeLayers } from '../decoder.js';
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { AttentionSpec, DflashCheckpoint, LayerSpec, ModelSpec } from '../spec.js';
import { readConvolutions, readLogitShape, readMarkovHead, readSelector, readSmallerHead } from './dflash-heads.js';
import { draftClass, type Layout, metaArchitecture, readLayout } from './dflash-layout.js';

export function isDflash(architecture: string, settings?: Settings): boolean {
  const hasClass = settings !== undefined && draftClass(settings) !== undefined;
  return hasClass || ['dflash', 'dflash2', 'dspark', metaArchitecture].includes(architecture);
}

/** Evenly from the second layer to the third from last, rounded as Python rounds. */
function spreadTaps(count: number, targetLayers: number): number[] {
  if (count === 1) return [Math.floor(targetLayers / 2)];
  return Array.from({ length: count }, (_, index) => {
    const place = 1 + (index * (targetLayers - 4)) / (count - 1);
    return place % 1 === 0.5 ? 2 * Math.round(place / 2) : Math.round(place);
  });
}

function checkFit(taps: number[], maskToken: number, width: number, { embedding, layers }: ModelSpec): void {
  if (width !== embedding.columns) {
    throw new CheckpointError(`the draft's width is ${width}, but the target's is ${embedding.columns}`);
  }
  if (taps.length === 0 || taps.some((tap) => layers[tap] === undefined)) {
    throw new CheckpointError(`the draft taps layers [${taps}], but the target's go from 0 to ${layers.length - 1}`);
  }
  if (maskToken >= embedding.rows) {
    throw new CheckpointError(`the draft's mask id is ${maskToken}, but the target has ${embedding.rows} embeddings`);
  }
}

function describeDraftLayers(source: ModelSource, layout: Layout): LayerSpec[] {
  const { design, own, names } = layout;
  const { layers, width } = readSizes(source);
  const windows = layout.windows(layers);
  const sightOf = (window: number | undefined): Pick<AttentionSpec, 'causal' | 'window'> => ({
    // z-lab's DFlash2 makes a sliding layer causal unless its config says otherwise.
    causal: layout.causal ?? (design === 'DFlash2' && window !== undefined),
    // transformers' DFlash does not count a row's own position in its window.
    ...(window !== undefined && { window: design === 'DFlash' ? window + 1 : window }),
  });
  const plain = describeLayers(source, {
    // In GGUF too, whatever the target does.
    pairing: 'halves',
    hasHeadNorms: true,
    names: { layers: names.layers },
    attention: ({ index }) => sightOf(windows[index]),
  });
  if (design !== 'DFlash2') return plain;
  return plain.map((layer, index) => ({ ...layer, ...readConvolutions(source, own, index, width) }));
}

export function describeDflash(file: ModelSource, target: ModelSpec): DflashCheckpoint {
  const layout = readLayout(file, target);
  const { design, settings, own, names, maskToken, trainedBlock, draftsFromAnchor, embeddingScale } = layout;
  const source = { ...file, settings };
  const { tensors } = source;
  const { embedding } = target;
  const { layers, width, context: trainedContext, normEpsilon: epsilon } = readSizes(source);
  const taps = layout.taps ?? spreadTaps(layers, target.layers.length);
  checkFit(taps, maskToken, width, target);
  const { head, headTokens } = design === 'DFlash2' ? {} : readSmallerHead(source, embedding);
  const checkpoint: DflashCheckpoint = {
    design,
    network: {
      trainedContext,
      embedding: { ...embedding },
      embeddingScale,
      layers: describeDraftLayers(source, layout),
      finalNorm: tensors.norm(names.finalNorm, width, epsilon),
      head,
      ...(design === 'DFlash2' && readLogitShape(source, own)),
    },
    featureNorm: { weight: 1, epsilon },
    context: { weight: tensors.matrix(`${names.context}.weight`, taps.length * width, width) },
    contextNorm: tensors.norm(names.contextNorm, width, epsilon),
    taps,
    maskToken,
    trainedBlock,
    draftsFromAnchor,
    headTokens,
    selector: design === 'DFlash2' ? readSelector(source, own, embedding) : undefined,
    markovHead: design === 'DSpark' ? readMarkovHead(source, embedding, (head ?? embedding).rows) : undefined,
  };
  // These drafts are saved with frozen copies of the target's embedding and head.
  if (design === 'DSpark' || head) tensors.ignore(/^(embed_tokens|token_embd|lm_head)\.weight$/);
  // Other designs share the name, and show only in tensors of their own.
  tensors.checkAllTaken(design);
  return checkpoint;
}
