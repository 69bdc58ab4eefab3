/** The parts of the server's JSON that the page reads. */

export interface Timings {
  cached_tokens: number;
  restored_tokens?: number;
  prefill_tokens: number;
  prefill_tokens_per_second: number;
  decode_tokens: number;
  decode_tokens_per_second: number;
  drafted_tokens: number;
  accepted_tokens: number;
  reuse_reason: string;
  mismatch_message?: number;
}

interface Turn {
  number: number;
  model: string;
  api: string;
  started_at: number;
  prompt_tokens: number;
  completion_tokens: number;
}

export interface RunningTurn extends Turn {
  cached_tokens: number;
  processed_tokens: number;
  decode_tokens_per_second: number;
}

export interface EndedTurn extends Turn {
  finish_reason: string;
  first_token_ms: number | null;
  timings: Timings | null;
}

export interface McpServer {
  label: string;
  hosted_type: string | null;
}

interface Engine {
  running: number;
  waiting: number;
  total_pages: number;
  free_pages: number;
  cached_pages: number;
  disk: { bytes: number; budget_bytes: number } | null;
  traffic: { hits: number; misses: number; fetched_bytes: number; cpu_bytes: number } | null;
}

export interface Activity {
  library: boolean;
  encoders: string[];
  /** Empty while a library has none loaded. */
  model: string;
  device: string;
  weights: string;
  drafts: string;
  max_context: number;
  /** Those that are loaded. */
  models: Array<{ model: string; vision: boolean }>;
  waiting_for_model: number;
  kv_bytes: number;
  /** Null on the CPU. */
  placement: { gpu_bytes: number[]; host_bytes: number } | null;
  mcp_servers: McpServer[];
  /** Null while the worker is down. */
  engine: Engine | null;
  totals: { prompt_tokens: number; cached_tokens: number; drafted_tokens: number; accepted_tokens: number };
  running: RunningTurn[];
  /** Newest first. */
  turns: EndedTurn[];
}

/** An item of the Responses API. Which members it has depends on its type. */
export interface Item {
  type: string;
  status?: string;
  server_label?: string;
  name?: string;
  arguments?: string;
  output?: string | null;
  error?: string | null;
  result?: string | null;
  output_format?: string | null;
  [member: string]: unknown;
}

export interface ApiError {
  message: string;
  code?: string | null;
  param?: string | null;
}

/** `processed` counts the cached tokens too. */
export interface Progress {
  total: number;
  cache: number;
  processed: number;
  time_ms: number;
}

export interface ResponseObject {
  status: string;
  output: Item[];
  error: ApiError | null;
  usage?: { output_tokens: number } | null;
  timings?: Timings | null;
}

export interface StreamEvent {
  type: string;
  item?: Item;
  delta?: string;
  response?: ResponseObject;
  prompt_progress?: Progress;
}
