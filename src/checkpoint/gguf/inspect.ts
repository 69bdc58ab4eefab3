/** Judges a GGUF model by its headers alone, so that one that cannot run is refused before it is downloaded. */
import { CheckpointError } from '../../../models/error.js';
import { isDflash } from '../../../models/families/dflash.js';
import { findAssistant, findFamily, hasAssistant } from '../../../models/families/index.js';
import type { ModelSource } from '../../../models/family.js';
import type { Tensor } from '../../../models/spec.js';
import { refuseDraft } from '../open.js';
import type { ResolveOptions } from '../types.js';
import { isCompanion } from './choose.js';
import type { GgufHeader } from './header.js';
import { withoutOllamaSpellings } from './ollama.js';
import { headerReader } from './reader.js';
import { readGgufTensors } from './tensors.js';

/** A part is read as a model of one file, because its siblings are not on disk. */
function tensorsOfPart(header: GgufHeader): Tensor[] {
  const metadata = header.metadata.with({ 'split.no': 0, 'split.count': 1, 'split.tensors.count': undefined });
  return readGgufTensors({ ...header, path: header.path.replace(/\.gguf$/i, ''), metadata });
}

/** The worker passes over a head that it cannot use, so such a head counts as none. */
function hasUsable(describeHead: () => unknown): boolean {
  try {
    return describeHead() !== undefined;
  } catch (error) {
    if (error instanceof CheckpointError) return false;
    throw error;
  }
}

/** Throws what the worker would throw. `takesMtp` says whether an MTP head in a file of its own would be of use. */
export async function inspectGguf(
  [firstPath, ...otherPaths]: [string, ...string[]],
  headerOf: (path: string) => Promise<GgufHeader>,
  { isDraft, mayBeDraft, needsTokenizer = true }: ResolveOptions,
): Promise<{ takesMtp: boolean }> {
  const first = withoutOllamaSpellings(await headerOf(firstPath));
  const headers = [first];
  const reader = headerReader(first, () =>
    otherPaths.length === 0 ? readGgufTensors(first) : headers.flatMap(tensorsOfPart),
  );
  const architecture = reader.architecture();
  const family = isDflash(architecture) || findAssistant(architecture) ? undefined : findFamily(architecture);
  for (const path of otherPaths) headers.push(await headerOf(path));
  // The only weights that a family reads are factors and divisors, so ones can stand in for them.
  const newSource = (): ModelSource => ({
    ...reader.source(undefined),
    readFloats: ({ rows, columns }) => Array(rows * columns).fill(1),
  });
  const source = newSource();
  if (!isDraft && !mayBeDraft) refuseDraft(architecture, source.settings);
  // The rest of a draft can only be judged beside its target.
  if (!family || isDraft || isCompanion(firstPath) || isDflash(architecture, source.settings))
    return { takesMtp: false };
  const spec = family.describe(source);
  source.tensors.checkAllTaken(architecture);
  if (needsTokenizer) reader.tokenizer(family.tokenMends);
  // An assistant's file is named as an MTP head's is.
  if (hasAssistant(family)) return { takesMtp: true };
  return { takesMtp: family.describeMtp !== undefined && !hasUsable(() => family.describeMtp?.(newSource(), spec)) };
}
