/** An engine in this process, whose requests are promises. */
import type { Checkpoint } from '../../checkpoint/types.js';
import {
  type Engine,
  type EngineEvent,
  type EngineOptions,
  type EngineRequest,
  type EngineToken,
  type FinishEvent,
  loadAddon,
} from '../../worker/addon.js';

export interface Generated extends FinishEvent {
  tokens: EngineToken[];
}

interface Pending {
  tokens: EngineToken[];
  resolve(generated: Generated): void;
  reject(error: Error): void;
}

export class LocalEngine {
  private nextId = 0;

  private constructor(
    readonly engine: Engine,
    private readonly pending: Map<number, Pending>,
  ) {}

  static async load(
    { spec, tokenCount }: Checkpoint,
    options: Omit<EngineOptions, 'tokenCount'>,
  ): Promise<LocalEngine> {
    const pending = new Map<number, Pending>();
    const take = (event: EngineEvent): void => {
      if (event.kind === 'tokens') pending.get(event.id)?.tokens.push(...event.tokens);
      if (event.kind !== 'finish') return;
      const request = pending.get(event.id);
      pending.delete(event.id);
      if (event.finish === 'failed') request?.reject(new Error(event.error));
      else request?.resolve({ ...event, tokens: request.tokens });
    };
    const engine = await loadAddon().loadEngine(spec, { ...options, tokenCount }, (events) => events.forEach(take));
    return new LocalEngine(engine, pending);
  }

  generate(request: Omit<EngineRequest, 'id'>): Promise<Generated> {
    return new Promise((resolve, reject) => {
      const id = this.nextId++;
      this.engine.submit({ ...request, id });
      this.pending.set(id, { tokens: [], resolve, reject });
    });
  }
}
