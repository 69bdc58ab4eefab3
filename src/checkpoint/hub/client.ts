/** The three requests that a download needs. @huggingface/hub cannot resume or verify, and fails on mirrors. */
import { CheckpointError, quote } from '../../../models/error.js';
import { isRecord } from '../../../models/settings.js';
import { isPlainRelativePath } from '../files.js';

export interface HubFile {
  path: string;
  size: number;
  /** Hex. 64 digits are the SHA-256 of the content; 40 are the SHA-1 of it as a Git blob. */
  checksum: string;
}

export interface Listing {
  commit: string;
  files: HubFile[];
}

export class HubError extends CheckpointError {
  constructor(
    message: string,
    /** Absent if there was no answer. */
    readonly status?: number,
  ) {
    super(message);
  }
}

const listingTimeoutMs = 30_000;
const mostPages = 200;
const mostPageBytes = 32 << 20;
const hexDigest = /^([0-9a-f]{40}|[0-9a-f]{64})$/;

/** `fetch` says only "fetch failed", and keeps the reason in its cause. */
export function networkCause(error: unknown): string {
  const { message, cause } = error as Error & { cause?: NodeJS.ErrnoException };
  return cause?.message || cause?.code || message;
}

async function readUpTo(response: Response, mostBytes: number): Promise<string> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of response.body ?? []) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > mostBytes) break;
  }
  return Buffer.concat(chunks).toString();
}

function toFile(entry: unknown): HubFile[] {
  if (!isRecord(entry) || entry.type !== 'file') return [];
  const { path, size } = entry;
  const checksum = isRecord(entry.lfs) ? entry.lfs.oid : entry.oid;
  // A path that could leave the cache is treated as absent.
  if (typeof path !== 'string' || !isPlainRelativePath(path)) return [];
  if (typeof size !== 'number' || !Number.isSafeInteger(size) || size < 0) return [];
  return [{ path, size, checksum: typeof checksum === 'string' && hexDigest.test(checksum) ? checksum : '' }];
}

export class HubClient {
  private readonly endpoint: string;
  private readonly headers: Record<string, string> = { 'user-agent': 'rekindle' };

  constructor(
    private readonly repository: string,
    env: NodeJS.ProcessEnv,
    private readonly signal?: AbortSignal,
  ) {
    this.endpoint = (env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '');
    if (!/^https?:\/\/[^/@]+(\/|$)/.test(this.endpoint) || !URL.canParse(this.endpoint)) {
      throw new CheckpointError('HF_ENDPOINT must be an http or https URL without a user name');
    }
    const token = env.HF_TOKEN?.trim();
    // Checked here, because fetch would print a bad header's value.
    if (token && !/^[!-~]+$/.test(token)) throw new CheckpointError('HF_TOKEN holds characters that no token has');
    if (token) this.headers.authorization = `Bearer ${token}`;
  }

  async list(): Promise<Listing> {
    const { body: revision } = await this.getJson('revision/main');
    const commit = isRecord(revision) ? revision.sha : undefined;
    if (typeof commit !== 'string' || !hexDigest.test(commit)) throw this.badAnswer('names no commit');
    const pages: HubFile[][] = [];
    for (let query: string | undefined = '?recursive=true'; query !== undefined; ) {
      const { body, link } = await this.getJson(`tree/${commit}${query}`);
      if (!Array.isArray(body)) throw this.badAnswer('is not a list of files');
      if (pages.push(body.flatMap(toFile)) > mostPages) throw this.badAnswer('has no last page');
      // Only the cursor is taken from the link, so the token never goes to another host.
      query = /<[^>?]*(\?[^>]*)>\s*;\s*rel="?next"?/.exec(link)?.[1];
    }
    return { commit, files: pages.flat() };
  }

  /** A server may ignore the range and answer 200 with the whole file. */
  content(commit: string, path: string, from: number, signal: AbortSignal): Promise<Response> {
    const route = `${this.repository}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`;
    return this.get(route, { 'accept-encoding': 'identity', ...(from > 0 && { range: `bytes=${from}-` }) }, signal);
  }

  private badAnswer(fault: string): HubError {
    return new HubError(`the answer from ${this.endpoint} ${fault}`);
  }

  private async getJson(route: string): Promise<{ body: unknown; link: string }> {
    const timeout = AbortSignal.timeout(listingTimeoutMs);
    const response = await this.get(`api/models/${this.repository}/${route}`, {}, timeout);
    try {
      return { body: JSON.parse(await readUpTo(response, mostPageBytes)), link: response.headers.get('link') ?? '' };
    } catch {
      this.signal?.throwIfAborted();
      throw this.badAnswer(timeout.aborted ? 'did not arrive in time' : 'is not JSON');
    }
  }

  private async get(route: string, headers: Record<string, string>, limit: AbortSignal): Promise<Response> {
    const signal = this.signal ? AbortSignal.any([this.signal, limit]) : limit;
    let response: Response;
    try {
      // fetch drops the token when a redirect leaves the origin.
      response = await fetch(`${this.endpoint}/${route}`, { headers: { ...this.headers, ...headers }, signal });
    } catch (error) {
      this.signal?.throwIfAborted();
      throw new HubError(`the hub at ${this.endpoint} is out of reach (${networkCause(error)})`);
    }
    if (response.ok) return response;
    const { status } = response;
    const said = response.headers.get('x-error-message') ?? (await readUpTo(response, 1024).catch(() => '')).trim();
    const advice = this.headers.authorization ? 'check HF_TOKEN' : 'set HF_TOKEN';
    const hint = status === 401 || status === 403 ? `; if the model is private or gated, ${advice}` : '';
    throw new HubError(`the hub answered ${status}${said && ` ${quote(said)}`}${hint}`, status);
  }
}
