/** The three requests that a download needs. @huggingface/hub cannot resume or verify, and fails on mirrors. */
import { CheckpointError, quote } from '../../../models/error.js';
import { isRecord } from '../../../models/settings.js';
import { isPlainRelativePath } from '../files.js';
import type { ResolveOptions } from '../types.js';
import { GatedError, HubError, networkCause, PassingError } from './error.js';
import { findToken } from './hf-home.js';
import { type Fetch, fetchFor } from './proxy.js';
import { patiently, retryAfterMs } from './retry.js';

export interface HubFile {
  path: string;
  size: number;
  /** Hex. 64 digits are the SHA-256 of the content; 40 are the SHA-1 of it as a Git blob. Empty if the hub hides it. */
  checksum: string;
}

export interface Listing {
  commit: string;
  files: HubFile[];
  isGated: boolean;
}

interface JsonAnswer {
  body: unknown;
  link: string;
}

/** No wait mends a certificate, a proxy that refuses, or a loop of redirects. */
const lastingCause = /certificate|proxy (response \(4|authentication)|redirect count|bad port/i;
const listingTimeoutMs = 30_000;
const mostPages = 200;
const mostPageBytes = 32 << 20;
const hexDigest = /^([0-9a-f]{40}|[0-9a-f]{64})$/;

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
  private readonly env: NodeJS.ProcessEnv;
  private fetch: Fetch | undefined;

  constructor(
    private readonly repository: string,
    private readonly options: ResolveOptions,
  ) {
    this.env = options.env ?? process.env;
    this.endpoint = (this.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '');
    if (!/^https?:\/\/[^/@]+(\/|$)/.test(this.endpoint) || !URL.canParse(this.endpoint)) {
      throw new CheckpointError('HF_ENDPOINT must be an http or https URL without a user name');
    }
    const token = findToken(this.env);
    if (token) this.headers.authorization = `Bearer ${token}`;
  }

  /** Without `retries`, the first failure is final. */
  async list(revision: string, retries: boolean): Promise<Listing> {
    const getJson = (route: string): Promise<JsonAnswer> =>
      retries ? patiently(this.options, () => this.getJson(route)) : this.getJson(route);
    const { body: about } = await getJson(`revision/${encodeURIComponent(revision)}`);
    const { sha: commit, gated } = isRecord(about) ? about : { sha: undefined, gated: false };
    if (typeof commit !== 'string' || !hexDigest.test(commit)) throw this.badAnswer('names no commit');
    const pages: HubFile[][] = [];
    for (let query: string | undefined = '?recursive=true'; query !== undefined; ) {
      const { body, link }: JsonAnswer = await getJson(`tree/${commit}${query}`);
      if (!Array.isArray(body)) throw this.badAnswer('is not a list of files');
      if (pages.push(body.flatMap(toFile)) > mostPages) throw this.badAnswer('has no last page');
      // Only the cursor is taken from the link, so the token never goes to another host.
      query = /<[^>?]*(\?[^>]*)>\s*;\s*rel="?next"?/.exec(link)?.[1];
    }
    return { commit, files: pages.flat(), isGated: Boolean(gated) };
  }

  /** The bytes from `from` on, up to but not including `to`. A server may ignore that and answer 200 with all of them. */
  content(commit: string, path: string, signal: AbortSignal, from: number, to?: number): Promise<Response> {
    const route = `${this.repository}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`;
    const range = `bytes=${from}-${to === undefined ? '' : to - 1}`;
    return this.get(route, { 'accept-encoding': 'identity', ...(range !== 'bytes=0-' && { range }) }, signal);
  }

  gated(): GatedError {
    const terms = `accept its terms at ${this.endpoint}/${this.repository}`;
    return new GatedError(`the model is gated: ${terms}, and ${this.loginAdvice()}`);
  }

  private loginAdvice(): string {
    return this.headers.authorization
      ? 'check HF_TOKEN or the account of "hf auth login"'
      : 'set HF_TOKEN or run "hf auth login"';
  }

  private badAnswer(fault: string, Kind: new (message: string) => HubError = HubError): HubError {
    return new Kind(`the answer from ${this.endpoint} ${fault}`);
  }

  private async getJson(route: string): Promise<JsonAnswer> {
    const timeout = AbortSignal.timeout(listingTimeoutMs);
    const response = await this.get(`api/models/${this.repository}/${route}`, {}, timeout);
    const text = await readUpTo(response, mostPageBytes).catch(() => {
      this.options.signal?.throwIfAborted();
      throw this.badAnswer(timeout.aborted ? 'did not arrive in time' : 'broke off', PassingError);
    });
    try {
      return { body: JSON.parse(text), link: response.headers.get('link') ?? '' };
    } catch {
      throw this.badAnswer('is not JSON');
    }
  }

  private async get(route: string, headers: Record<string, string>, limit: AbortSignal): Promise<Response> {
    const { signal: cancel } = this.options;
    const signal = cancel ? AbortSignal.any([cancel, limit]) : limit;
    this.fetch ??= await fetchFor(this.env);
    let response: Response;
    try {
      // fetch drops the token when a redirect leaves the origin.
      response = await this.fetch(`${this.endpoint}/${route}`, { headers: { ...this.headers, ...headers }, signal });
    } catch (error) {
      cancel?.throwIfAborted();
      const cause = networkCause(error);
      const Kind = lastingCause.test(cause) ? HubError : PassingError;
      throw new Kind(`the hub at ${this.endpoint} is out of reach (${cause})`);
    }
    if (response.ok) return response;
    throw await this.refusal(response);
  }

  private async refusal(response: Response): Promise<HubError> {
    const { status, headers } = response;
    const body = (await readUpTo(response, 1024).catch(() => '')).trim();
    if (headers.get('x-error-code') === 'GatedRepo') return this.gated();
    const said = headers.get('x-error-message') ?? body;
    const message = `the hub answered ${status}${said && ` ${quote(said)}`}`;
    if (status === 408 || status === 429 || status >= 500)
      return new PassingError(message, retryAfterMs(status, headers));
    const hint = status === 401 || status === 403 ? `; if the model is private or gated, ${this.loginAdvice()}` : '';
    return new HubError(message + hint);
  }
}
