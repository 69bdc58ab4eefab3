export interface WorkerSettings {
  modelPath: string;
  tokenizerPath: string;
  maxSessions: number;
  warmResume: boolean;
  /** -1 means the model's own. */
  bosId: number;
  eosId: number;
  artifactMode: string;
  dflashBlockLength: number;
  dflashNDraft: number;
  dflashDraftArgmax: boolean;
  cudaGraph: boolean;
  dataPath?: string;
  maxImageBytes: number;
  posEmbedPath?: string;
  device: string;
  threads?: number;
  quantize?: string;
  kvMemory?: number;
  kvType?: string;
  kvDir?: string;
  kvDisk?: number;
  maxContext?: number;
  chunkTokens?: number;
  maxWaiting: number;
  embeddingModel?: string;
  speculate: boolean;
  draftLength?: number;
  draftPath?: string;
  mmprojPath?: string;
  maxImageTokens?: number;
  maxImagePixels?: number;
}

/** Up to the socket, names and order are those of ExecuTorch's worker. */
export function workerArguments(settings: WorkerSettings, socket: string): string[] {
  const named = {
    model_path: settings.modelPath,
    tokenizer_path: settings.tokenizerPath,
    max_sessions: settings.maxSessions,
    warm_resume: settings.warmResume,
    bos_id: settings.bosId,
    eos_id: settings.eosId,
    artifact_mode: settings.artifactMode,
    dflash_block_length: settings.dflashBlockLength,
    dflash_n_draft: settings.dflashNDraft,
    dflash_draft_argmax: settings.dflashDraftArgmax,
    cuda_graph: settings.cudaGraph,
    data_path: settings.dataPath,
    max_image_bytes: settings.maxImageBytes,
    pos_embed_path: settings.posEmbedPath,
    socket,
    device: settings.device,
    threads: settings.threads,
    quantize: settings.quantize,
    kv_memory: settings.kvMemory,
    kv_type: settings.kvType,
    kv_dir: settings.kvDir,
    kv_disk: settings.kvDisk,
    max_context: settings.maxContext,
    max_waiting: settings.maxWaiting,
    speculate: settings.speculate,
    draft_length: settings.draftLength,
    draft_path: settings.draftPath,
    mmproj_path: settings.mmprojPath,
    max_image_tokens: settings.maxImageTokens,
    max_image_pixels: settings.maxImagePixels,
    embedding_model: settings.embeddingModel,
    chunk_tokens: settings.chunkTokens,
  };
  return Object.entries(named).flatMap(([name, value]) => {
    if (value === undefined) return [];
    return typeof value === 'boolean' ? [`--${name}=${value}`] : [`--${name}`, String(value)];
  });
}
