/** One commit of a repository, whose files are brought into the cache on demand. */
import { basename, join } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import { statIfPresent } from '../files.js';
import { type GgufHeader, readGgufHeader } from '../gguf/header.js';
import type { ResolveOptions } from '../types.js';
import type { RepositoryCache } from './cache.js';
import type { HubClient, HubFile, Listing } from './client.js';
import { downloadBlob, hasChecksum } from './download.js';
import { GatedError } from './error.js';
import type { HfCache } from './hf-home.js';
import { fetchGgufHeader } from './remote-header.js';
import { holdsWeights, type StandIns } from './stand-ins.js';
import { type Content, receive } from './stream.js';

/** A file of this size costs no more than a header, so it is downloaded whole. */
const smallFileBytes = 8 << 20;

export interface Stores {
  repository: string;
  cache: RepositoryCache;
  hfCache: HfCache | undefined;
  /** Present: no weights are downloaded, and `cache` is only read. */
  standIns?: StandIns;
}

export class Revision {
  /** COMMIT/NAME, as a pick records it. */
  readonly name: string;
  readonly paths: string[];
  /** As they have been placed in the revision's folder. */
  readonly fetched: Map<string, HubFile> = new Map();
  private readonly listed: Map<string, HubFile>;
  /** Where the files are placed. */
  private readonly target: RepositoryCache;

  constructor(
    private readonly stores: Stores,
    private readonly listing: Listing,
    /** Absent if the listing is that of a snapshot in the Hugging Face cache. */
    private readonly client: HubClient | undefined,
    private readonly options: ResolveOptions,
  ) {
    this.name = `${listing.commit}/${basename(stores.repository)}`;
    this.listed = new Map(listing.files.map((file) => [file.path, file]));
    this.paths = [...this.listed.keys()];
    this.target = stores.standIns?.cache ?? stores.cache;
  }

  sizeOf(path: string): number {
    return this.listed.get(path)?.size ?? 0;
  }

  localPath(path: string): string {
    return this.target.revisionPath(this.name, path);
  }

  /** With `folder`, the files are put there instead of where the repository has them. */
  async fetch(paths: string[], folder?: string): Promise<void> {
    for (const file of paths.map((path) => this.find(path))) {
      const placed = folder === undefined ? file : { ...file, path: join(folder, basename(file.path)) };
      const isBorrowed = this.stores.standIns && this.hasBlob(file);
      const outside = isBorrowed ? this.stores.cache.blobPath(file) : await this.usableInHfCache(file);
      if (!outside) await this.download(file);
      this.target.link(this.name, placed, outside);
      this.fetched.set(placed.path, placed);
    }
  }

  /** Gives `beforeWeights` its say if a large download is about to start. */
  async fetchWeights(paths: string[]): Promise<void> {
    const missing = paths.map((path) => this.find(path)).filter((file) => !this.isHere(file));
    if (missing.some(({ size }) => size > smallFileBytes)) await this.options.beforeWeights?.();
    await this.fetch(paths);
  }

  fetchIfListed(paths: string[]): Promise<void> {
    return this.fetch(paths.filter((path) => this.listed.has(path)));
  }

  /** Reads it without downloading a large file. */
  async ggufHeader(path: string): Promise<GgufHeader> {
    const file = this.find(path);
    // A refresh is there to mend a damaged file, so it does not judge the model by one.
    const isTrusted = this.isHere(file) && !(this.options.refresh && this.client && file.checksum);
    if (!isTrusted && file.size > smallFileBytes && !this.stores.standIns)
      return (await fetchGgufHeader(file, await this.contentOf(file), this.options)).header;
    await this.fetch([path]);
    return readGgufHeader(this.localPath(path));
  }

  private find(path: string): HubFile {
    const file = this.listed.get(path);
    if (file) return file;
    throw new CheckpointError(`${this.client ? 'the hub lists' : 'it has'} no ${quote(path)}`);
  }

  private isHere(file: HubFile): boolean {
    return this.hasBlob(file) || this.inHfCache(file) !== undefined;
  }

  private hasBlob(file: HubFile): boolean {
    return file.checksum !== '' && statIfPresent(this.stores.cache.blobPath(file))?.size === file.size;
  }

  private inHfCache({ path, size, checksum }: HubFile): string | undefined {
    const { hfCache } = this.stores;
    const copies = [hfCache?.blob(checksum), hfCache?.fileIn(this.listing.commit, path)];
    return copies.find((copy) => copy?.size === size)?.realPath;
  }

  /** A copy that a refresh finds damaged is not ours to remove, so it is only passed over. */
  private async usableInHfCache(file: HubFile): Promise<string | undefined> {
    const { refresh, signal } = this.options;
    const path = this.hasBlob(file) ? undefined : this.inHfCache(file);
    return path && refresh && file.checksum && !(await hasChecksum(path, file, signal)) ? undefined : path;
  }

  private async contentOf({ path, checksum }: HubFile): Promise<Content> {
    const { client, listing } = this;
    if (!client) throw new CheckpointError(`it has no ${quote(path)}`);
    const content: Content = (signal, from, to) => client.content(listing.commit, path, signal, from, to);
    if (checksum) return content;
    // The hub hides the checksums of a gated model. Where a mirror does not say that it is one, a request shows it.
    if (listing.isGated) throw client.gated();
    for await (const _ of receive(content, this.options, 0, 1)) break;
    throw new CheckpointError(`the hub lists no checksum for ${quote(path)}`);
  }

  private async download(file: HubFile): Promise<void> {
    const content = await this.contentOf(file);
    const { standIns } = this.stores;
    if (standIns && holdsWeights(file)) return standIns.make(file, content);
    await downloadBlob({ ...this.options, file, content, blob: this.target.blobPath(file) }).catch((error) => {
      this.options.signal?.throwIfAborted();
      throw error instanceof GatedError
        ? error
        : new CheckpointError(`${file.path} did not download: ${error.message}`);
    });
  }
}
