/** What can be said of an entry without loading it. */
import { createHash } from 'node:crypto';
import { realpathSync, statSync } from 'node:fs';
import { LRUCache } from 'lru-cache';
import { readText } from '../checkpoint/files.js';
import { localModel } from '../checkpoint/local.js';
import { dataFolder } from '../checkpoint/open.js';
import { filesOf, mayHaveVision, type Outline, projectorFault, readOutline } from '../checkpoint/outline.js';
import type { ResolvedModel } from '../checkpoint/types.js';
import type { DialectSource } from '../dialects/contract.js';
import { detectFraming } from '../dialects/detect.js';
import { plainFraming } from '../dialects/framings/think.js';
import { pickDialect } from '../dialects/index.js';
import { refuseGpuFlagsOnCpu } from '../settings/gpu.js';
import type { ServeSettings } from '../settings/types.js';
import { messageOf } from '../turn/errors.js';
import type { ModelEntry } from './entry.js';

export type Capability = 'completion' | 'tools' | 'thinking' | 'vision' | 'insert';

export interface ModelDetails extends Pick<Outline, 'family' | 'parameterCount' | 'quantization' | 'keys'> {
  /** Of its own files. */
  bytes: number;
  modifiedAt: Date;
  /** 64 hex digits that change with its files. They are no hash of the weights, which would take minutes. */
  digest: string;
  format: 'gguf' | 'safetensors';
  capabilities: Capability[];
  /** The Jinja chat template. */
  template: string | undefined;
  /** The longest sequence that would be served. The budget of KV can cut it, which only a load shows. */
  context: number;
  /** Why its manifest's projector is left out, so that it is served for text alone. */
  visionNote?: string;
  /** Why it cannot be served. What could not be read is then empty or 0. */
  problem: string | undefined;
}

export type ListedModel = ModelEntry & ModelDetails;

/** By the paths, sizes and dates of a model's files. */
const outlines = new LRUCache<string, Outline>({ max: 1024 });

/** The template is only searched, since running it needs a thread that can be killed. */
function chatCapabilities(template: string, { toolParser }: ServeSettings): Capability[] {
  const source: DialectSource = { template, addedTokens: [], ignoresTools: !template.includes('tools'), toolParser };
  const dialect = pickDialect(source);
  const isPlain = detectFraming(source, dialect.toolParser) === plainFraming;
  const thinks = !isPlain && (dialect.toolParser !== 'mistral' || template.includes('[THINK]'));
  return [...(dialect.toolParser === 'none' ? [] : ['tools' as const]), ...(thinks ? ['thinking' as const] : [])];
}

/** Throws if the operator has named a projector with which the load would fail. */
function visionOf(
  model: ResolvedModel,
  outline: Outline,
  { textOnly, mmprojPath, workerBin }: ServeSettings,
  { projector }: ModelEntry,
): { hasVision: boolean; visionNote?: string } {
  const path = mmprojPath ?? projector;
  if (textOnly || path === undefined) return { hasVision: !textOnly && mayHaveVision(model, outline) };
  const fault = workerBin ? undefined : projectorFault(path);
  if (fault === undefined) return { hasVision: true };
  if (mmprojPath !== undefined) throw new Error(`its mmproj-path cannot be used: ${fault}`);
  return { hasVision: false, visionNote: `it takes no images: ${fault}` };
}

function servedAs(
  model: ResolvedModel,
  outline: Outline,
  settings: ServeSettings,
  entry: ModelEntry,
): Partial<ModelDetails> {
  const { family, parameterCount, quantization, keys, chatTemplate, toolChatTemplate = '' } = outline;
  const template = settings.chatTemplate === undefined ? chatTemplate : readText(settings.chatTemplate);
  const { hasVision, visionNote } = visionOf(model, outline, settings, entry);
  const chats = template !== undefined || settings.hfTokenizer !== undefined || settings.allowChatmlFallback;
  return {
    family,
    parameterCount,
    quantization: model.format === 'folder' && settings.quantize === 'q4_0' ? 'Q4_0' : quantization,
    keys,
    template,
    visionNote,
    // A value for all models is a ceiling, so that it takes none past what it was trained for.
    context:
      entry.settings.maxContext ?? Math.min(settings.maxContext ?? Number.POSITIVE_INFINITY, outline.trainedContext),
    capabilities: [
      'completion',
      ...(chats ? chatCapabilities((template ?? '') + toolChatTemplate, settings) : []),
      ...(hasVision ? ['vision' as const] : []),
      ...(outline.hasInfill ? ['insert' as const] : []),
    ],
  };
}

/** Never throws. `settings` are those that the entry would be loaded with. */
export function describeEntry(entry: ModelEntry, settings: ServeSettings): ListedModel {
  const listed: ListedModel = {
    ...{ family: '', parameterCount: 0, quantization: '', keys: {}, template: undefined, context: 0 },
    ...{ bytes: 0, modifiedAt: new Date(0), format: 'gguf', capabilities: ['completion'] },
    ...entry,
    digest: entry.digest ?? '',
    problem: entry.problem,
  };
  try {
    const model = localModel(entry.path);
    const files = filesOf(model).map((file) => ({ path: realpathSync(file), stats: statSync(file) }));
    const signature = files.map(({ path, stats }) => `${path} ${stats.size} ${stats.mtimeMs}`).join('\n');
    listed.format = model.format === 'gguf' ? 'gguf' : 'safetensors';
    listed.bytes = files.reduce((total, { stats }) => total + stats.size, 0);
    listed.modifiedAt = new Date(Math.max(0, ...files.map(({ stats }) => stats.mtimeMs)));
    listed.digest ||= createHash('sha256').update(signature).digest('hex');
    if (entry.problem) return listed;
    refuseGpuFlagsOnCpu(settings);
    const key = `${entry.path}\n${settings.dataPath}\n${signature}`;
    const outline = outlines.get(key) ?? readOutline(model, settings.dataPath && dataFolder(settings.dataPath));
    outlines.set(key, outline);
    return { ...listed, ...servedAs(model, outline, settings, entry) };
  } catch (error) {
    // Another worker may run what ours cannot.
    return { ...listed, problem: entry.problem ?? (settings.workerBin ? undefined : messageOf(error)) };
  }
}
