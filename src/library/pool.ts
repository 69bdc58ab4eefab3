/** Decides which models are loaded. It starts no process and reads no file, so its tests need only a clock. */
import { cancelled, queueFull, RequestError } from '../turn/errors.js';
import type { Release } from '../turn/lock.js';

/** An agent's next request follows its last within this time, and should still find its model. */
export const IDLE_BEFORE_SWAP_MS = 2000;
/** Once a request has waited this long, the model in its way takes no new ones. */
export const PATIENCE_MS = 30_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Loadable<T> {
  key: string;
  /** Such a model stays until it is retired, and does not count against `maxLoaded`. */
  isPinned: boolean;
  /** From the end of its last lease. It may be infinite. */
  keepAliveMs: number;
  /** `signal` fires when the pool closes. Nothing may be left running after a rejection. */
  load(signal: AbortSignal): Promise<T>;
}

export interface PoolOptions<T> {
  maxLoaded: number;
  maxWaiting: number;
  /** Resolves once the model's memory is free, and never rejects. */
  unload(value: T, reason: UnloadReason): Promise<void>;
}

export type UnloadReason = 'idle' | 'swap' | 'request' | 'shutdown';

export interface PoolLease<T> {
  value: T;
  release: Release;
}

export interface Resident<T> {
  value: T;
  leases: number;
  /** Until it is unloaded, if no request comes and its leases end now. */
  remainingMs: number;
}

interface Slot<T> {
  model: Loadable<T>;
  state: 'loading' | 'ready' | 'stopping';
  value?: T;
  leases: number;
  usedAt: number;
  keepAliveMs: number;
  /** `unload` or `retire` was called, and no lease has been taken since. */
  isDismissed: boolean;
  /** The end of the load or the stop that is under way. */
  settled: Promise<void>;
}

interface Waiter<T> {
  model: Loadable<T>;
  since: number;
  grant(slot: Slot<T>): void;
  fail(error: unknown): void;
}

const shuttingDown = (): RequestError => new RequestError(503, 'worker_unavailable', 'The server is shutting down.');

export class ModelPool<T> {
  private readonly slots = new Map<string, Slot<T>>();
  /** In the order of their arrival. */
  private readonly waiters = new Set<Waiter<T>>();
  /** Takes no new leases, so that an overdue request gets its place. */
  private draining: Slot<T> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly closing = new AbortController();

  constructor(private readonly options: PoolOptions<T>) {}

  get waiting(): number {
    return this.waiters.size;
  }

  /** The most recently used first. */
  get residents(): Resident<T>[] {
    const now = performance.now();
    return this.ready()
      .sort((a, b) => b.usedAt - a.usedAt)
      .map((slot) => ({
        value: slot.value as T,
        leases: slot.leases,
        remainingMs: Math.max(0, this.keepAliveOf(slot) - (slot.leases > 0 ? 0 : now - slot.usedAt)),
      }));
  }

  has(key: string): boolean {
    return this.slots.has(key);
  }

  /** `keepAliveMs` replaces the model's own until it is unloaded. `signal` ends only the wait. */
  lease(model: Loadable<T>, signal: AbortSignal, keepAliveMs?: number): Promise<PoolLease<T>> {
    return new Promise((resolve, reject) => {
      if (this.closing.signal.aborted) throw shuttingDown();
      if (signal.aborted) throw cancelled();
      const take = (slot: Slot<T>): void => {
        slot.keepAliveMs = keepAliveMs ?? slot.keepAliveMs;
        slot.isDismissed = false;
        resolve({ value: slot.value as T, release: this.addLease(slot) });
      };
      const open = this.openSlot(model);
      if (open) return take(open);
      const { maxWaiting } = this.options;
      if (this.waiters.size >= maxWaiting) {
        throw queueFull(`The limit of ${maxWaiting} requests that wait for a model is reached (--max-waiting).`);
      }
      const leaving =
        <Outcome>(settle: (outcome: Outcome) => void) =>
        (outcome: Outcome): void => {
          this.waiters.delete(waiter);
          signal.removeEventListener('abort', cancel);
          settle(outcome);
        };
      const waiter: Waiter<T> = { model, since: performance.now(), grant: leaving(take), fail: leaving(reject) };
      const cancel = (): void => {
        waiter.fail(cancelled());
        this.advance();
      };
      signal.addEventListener('abort', cancel);
      this.waiters.add(waiter);
      this.advance();
    });
  }

  /** One more lease on a loaded model, with no wait. It is for work that already has one, and outlasts it. */
  hold(value: T): Release {
    const slot = this.ready().find((each) => each.value === value);
    return slot ? this.addLease(slot) : () => {};
  }

  /** An idle model has stopped when this resolves. A leased one stops after its last lease, and a pinned one stays. */
  async unload(key: string): Promise<void> {
    const slot = this.slots.get(key);
    if (!slot || slot.model.isPinned) return;
    this.retire(key);
    if (slot.state === 'stopping') await slot.settled;
  }

  /** Stops a model after its last lease, even a pinned one. */
  retire(key: string): void {
    const slot = this.slots.get(key);
    if (!slot) return;
    slot.isDismissed = true;
    this.advance();
  }

  /** Resolves once no model is being stopped. */
  async stopsEnded(): Promise<void> {
    await Promise.all([...this.slots.values()].map((slot) => slot.state === 'stopping' && slot.settled));
  }

  /** Fails the waiters, and stops every model, leased or not. */
  async close(): Promise<void> {
    this.closing.abort(shuttingDown());
    clearTimeout(this.timer);
    for (const waiter of this.waiters) waiter.fail(shuttingDown());
    while (this.slots.size > 0) {
      for (const slot of this.ready()) this.stop(slot, 'shutdown');
      await Promise.all([...this.slots.values()].map((slot) => slot.settled));
    }
  }

  private ready(): Slot<T>[] {
    return [...this.slots.values()].filter((slot) => slot.state === 'ready');
  }

  private openSlot({ key }: Loadable<T>): Slot<T> | undefined {
    const slot = this.slots.get(key);
    return slot?.state === 'ready' && slot !== this.draining ? slot : undefined;
  }

  private keepAliveOf({ model, isDismissed, keepAliveMs }: Slot<T>): number {
    if (isDismissed) return 0;
    return model.isPinned ? Number.POSITIVE_INFINITY : keepAliveMs;
  }

  private addLease(slot: Slot<T>): Release {
    slot.leases++;
    slot.usedAt = performance.now();
    let isReleased = false;
    return () => {
      if (isReleased) return;
      isReleased = true;
      slot.leases--;
      slot.usedAt = performance.now();
      this.advance();
    };
  }

  /** Runs after every change, and sets the one timer for the next moment at which time alone changes something. */
  private advance(): void {
    clearTimeout(this.timer);
    if (this.closing.signal.aborted) return;
    const now = performance.now();
    const moments: number[] = [];
    const isDue = (moment: number): boolean => {
      if (moment > now) moments.push(moment);
      return moment <= now;
    };

    const next = [...this.waiters].find(({ model }) => !this.slots.has(model.key));
    const needsRoom = next !== undefined && !this.hasRoomFor(next.model);
    const isOverdue = needsRoom && isDue(next.since + PATIENCE_MS);
    if (!isOverdue) this.draining = undefined;
    for (const waiter of this.waiters) {
      const slot = this.openSlot(waiter.model);
      if (slot) waiter.grant(slot);
    }
    for (const slot of this.ready()) {
      if (slot.leases > 0 || !isDue(slot.usedAt + this.keepAliveOf(slot))) continue;
      this.stop(slot, slot.isDismissed ? 'request' : 'idle');
    }
    // A worker sizes its KV by the memory that is free, so one starts only while no other starts or stops.
    if (next && this.ready().length === this.slots.size) {
      if (needsRoom) this.makeRoom(isOverdue, isDue);
      else this.start(next.model);
    }
    const delayMs = Math.ceil(Math.min(...moments) - now);
    if (Number.isFinite(delayMs)) {
      this.timer = setTimeout(() => this.advance(), Math.min(delayMs, LONGEST_TIMER_MS)).unref();
    }
  }

  private hasRoomFor({ isPinned }: Loadable<T>): boolean {
    return isPinned || [...this.slots.values()].filter(({ model }) => !model.isPinned).length < this.options.maxLoaded;
  }

  private makeRoom(isOverdue: boolean, isDue: (moment: number) => boolean): void {
    const victims = this.ready()
      .filter(({ model }) => !model.isPinned)
      .sort((a, b) => a.usedAt - b.usedAt);
    const idle = victims.find(({ leases }) => leases === 0);
    if (idle && (isOverdue || isDue(idle.usedAt + IDLE_BEFORE_SWAP_MS))) this.stop(idle, 'swap');
    // The choice holds, or two busy models would take turns at being drained, and neither would ever be idle.
    else if (isOverdue) this.draining ??= victims[0];
  }

  private start(model: Loadable<T>): void {
    const waitersOf = (): Waiter<T>[] => [...this.waiters].filter((waiter) => waiter.model.key === model.key);
    const onLoaded = (value: T): void => {
      Object.assign(slot, { state: 'ready', value, usedAt: performance.now() });
      for (const waiter of waitersOf()) waiter.grant(slot);
    };
    const onFailed = (error: unknown): void => {
      this.slots.delete(model.key);
      for (const waiter of waitersOf()) waiter.fail(error);
    };
    const settled = model
      .load(this.closing.signal)
      .then(onLoaded, onFailed)
      .then(() => this.advance());
    const { keepAliveMs } = model;
    const slot: Slot<T> = { model, state: 'loading', leases: 0, usedAt: 0, keepAliveMs, isDismissed: false, settled };
    this.slots.set(model.key, slot);
  }

  private stop(slot: Slot<T>, reason: UnloadReason): void {
    slot.state = 'stopping';
    this.draining = undefined;
    slot.settled = this.options.unload(slot.value as T, reason).then(() => {
      this.slots.delete(slot.model.key);
      this.advance();
    });
  }
}
