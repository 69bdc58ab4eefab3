/** A worker whose replies the test writes. A token is one character, or one control token. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import {
  Closing,
  Closing_Finish,
  type GenerateRequest,
  ModelFacts,
  type Prompt,
  Refusal,
  Refusal_Kind,
  Stats,
  WorkerService,
} from '../../../proto/generated/worker.js';
import { packageRoot } from '../../../src/paths.js';
import { tinyModel } from '../tiny-model.js';
import { scratchFolder, serve } from './serve.js';
import { controlTokens, thinkTemplate } from './templates.js';

export const relayWorker = join(packageRoot, 'test', 'support', 'server', 'relay-worker.mjs');

export interface Script {
  text?: string;
  /** Tokens in a piece. */
  bundle?: number;
  finish?: keyof typeof Closing_Finish;
  refusal?: Partial<Refusal>;
  /** Keeps the generation open after its text, until a cancel or until this resolves. */
  hold?: true | Promise<unknown>;
  /** The clean-up after a cancel lasts until this resolves. */
  cleanUp?: Promise<unknown>;
  /** Ends the call after its text, with no closing record. */
  vanishes?: true;
}

const FIRST_CONTROL_ID = 2_000_000;
const controlPattern = new RegExp(`(${controlTokens.map((token) => token.replace(/[|[\]]/g, '\\$&')).join('|')})`);
const characterIds = (text: string) => [...text].map((character) => character.codePointAt(0) as number);
const spell = (id: number) => controlTokens[id - FIRST_CONTROL_ID] ?? String.fromCodePoint(id);

export const tokenize = (text: string) =>
  text
    .split(controlPattern)
    .flatMap((run, at) => (at % 2 ? [FIRST_CONTROL_ID + controlTokens.indexOf(run)] : characterIds(run)));

export function idsOf({ prompt }: GenerateRequest): number[] {
  return prompt.segments.flatMap(({ content: { $case, value } }) => {
    if ($case === 'ids') return value.ids;
    return $case === 'templateText' ? tokenize(value) : characterIds(value);
  });
}

export class ScriptedWorker {
  readonly requests: GenerateRequest[] = [];
  /** The prompts that were counted. */
  readonly counted: Prompt[] = [];
  /** Calls and closings, in the order in which they happened. */
  readonly journal: string[] = [];
  /** Makes every start of the worker fail. */
  isBroken = false;
  /** The ids that each request's reply had. */
  readonly replies: number[][] = [];
  /** Writes the replies that have no script. */
  improvise: (prompt: string) => Script = () => ({ text: 'ok' });
  /** A change reaches the server with the next start of the worker. */
  readonly facts: ModelFacts;
  stats: Partial<Stats> = {};
  private readonly scripts: Script[] = [];
  private readonly cancels = new Map<string, () => void>();
  private readonly server = new Server();

  constructor(facts: Partial<ModelFacts>) {
    const addedTokens = controlTokens.map((text, at) => ({ id: FIRST_CONTROL_ID + at, text, control: true }));
    const all = ModelFacts.fromPartial({ maxContext: 4096, chatTemplate: thinkTemplate, addedTokens, ...facts });
    this.facts = all;
    this.server.addService(WorkerService, {
      describe: (_, done) => done(this.isBroken ? new Error('broken') : null, all),
      getStats: (_, done) => done(null, Stats.fromPartial(this.stats)),
      countTokens: ({ request }, done) => {
        this.counted.push(request);
        done(null, { tokens: idsOf({ prompt: request }).length });
      },
      generate: (call) => this.generate(call),
      cancel: ({ request }, done) => {
        this.journal.push('cancel');
        this.cancels.get(request.requestId)?.();
        done(null, {});
      },
      forgetSession: ({ request }, done) => {
        this.journal.push(`forget ${request.sessionId}`);
        done(null, {});
      },
    });
  }

  /** For the next generations. One without a script says "ok". */
  say(...scripts: (string | Script)[]) {
    this.scripts.push(...scripts.map((script) => (typeof script === 'string' ? { text: script } : script)));
  }

  clear() {
    for (const list of [this.requests, this.counted, this.replies, this.journal, this.scripts]) list.length = 0;
  }

  get last() {
    return this.requests.at(-1) as GenerateRequest;
  }

  /** The last prompt as text, with token ids between ⟦ and ⟧. */
  get prompt() {
    return this.last.prompt.segments
      .map(({ content: { $case, value } }) => ($case === 'ids' ? `⟦${value.ids.map(spell).join('')}⟧` : value))
      .join('');
  }

  /** What a prompt adds to the one before it and to that one's reply. It throws if it does not extend them. */
  addedBy(index = this.requests.length - 1) {
    const before = [...idsOf(this.requests[index - 1]), ...this.replies[index - 1]];
    const ids = idsOf(this.requests[index]);
    const at = before.findIndex((id, place) => id !== ids[place]);
    if (at < 0) return ids.slice(before.length).map(spell).join('');
    const [was, is] = [before, ids].map((list) =>
      list
        .slice(Math.max(0, at - 60), at + 120)
        .map(spell)
        .join(''),
    );
    throw new Error(`prompt ${index} parts from the one before it at token ${at}:\n${was}\n--- became ---\n${is}`);
  }

  listen(socket: string) {
    return promisify(this.server.bindAsync.bind(this.server))(`unix:${socket}`, ServerCredentials.createInsecure());
  }

  close() {
    this.server.forceShutdown();
  }

  private async generate(call) {
    const request: GenerateRequest = call.request;
    const send = ($case: string, value: object) => call.write({ event: { $case, value } });
    const cancelled = new Promise((resolve) => this.cancels.set(request.requestId, () => resolve('cancelled')));
    this.requests.push(request);
    this.journal.push('generate');
    const promptIds = idsOf(request);
    const overflow = { kind: Refusal_Kind.CONTEXT_EXCEEDED, message: 'too long', promptTokens: promptIds.length };
    const fits = promptIds.length < this.facts.maxContext;
    const script = fits ? (this.scripts.shift() ?? this.improvise(this.prompt)) : { refusal: overflow };
    this.replies.push(tokenize(script.text ?? ''));
    if (script.refusal) {
      send('refusal', Refusal.fromPartial(script.refusal));
      return call.end();
    }
    const candidate = (id: number, logprob: number) => ({ id, bytes: Buffer.from(spell(id)), logprob });
    const token = (id: number, isScored = request.topLogprobs !== undefined) => ({
      id,
      text: spell(id),
      control: id >= FIRST_CONTROL_ID,
      chosen: isScored ? candidate(id, -0.5) : undefined,
      alternatives: isScored ? [candidate(id, -0.5), candidate(63, -Infinity)].slice(0, request.topLogprobs) : [],
    });
    send('admission', { promptTokens: promptIds.length });
    if (request.echo)
      send('piece', { prompt: true, tokens: promptIds.map((id, at) => token(id, at ? undefined : false)) });
    if (request.progress) send('progress', { cachedTokens: 2, processedTokens: promptIds.length, prefillMs: 10 });
    const { ids: received = [], text: forced = '' } = request.replyStart ?? {};
    const generatedIds = [...received, ...tokenize(forced), ...tokenize(script.text ?? '')];
    const bundle = script.bundle ?? 3;
    for (let at = received.length; at < generatedIds.length; at += bundle) {
      send('piece', { prompt: false, tokens: generatedIds.slice(at, at + bundle).map((id) => token(id)) });
    }
    if (script.vanishes) return call.end();
    const outcome = script.hold && (await Promise.race(script.hold === true ? [cancelled] : [cancelled, script.hold]));
    if (outcome === 'cancelled') await script.cleanUp;
    this.journal.push('closing');
    const closing = Closing.fromPartial({
      finish: Closing_Finish[outcome === 'cancelled' ? 'CANCELLED' : (script.finish ?? 'STOP')],
      error: script.finish === 'FAILED' ? 'the script says so' : '',
      generatedIds,
      promptTokens: promptIds.length,
      cachedTokens: 2,
      completionTokens: generatedIds.length + 1,
      reuse: { reason: 'mismatch', position: 2, messageIndex: 0 },
      prefillMs: 10,
      decodeMs: 100,
    });
    send('closing', closing);
    call.end();
  }
}

/** The real `rekindle serve`, in front of a scripted worker. */
export async function serveScripted(args: string[] = [], facts: Partial<ModelFacts> = {}, env: object = {}) {
  const folder = scratchFolder();
  const worker = new ScriptedWorker(facts);
  await worker.listen(join(folder.path, 'scripted.sock'));
  const server = await serve([tinyModel(), '--worker-bin', relayWorker, '--model-id', 'org/model', ...args], {
    SCRIPTED_FOLDER: folder.path,
    ...env,
  }).catch((error) => {
    worker.close();
    folder.remove();
    throw error;
  });
  return {
    ...server,
    worker,
    workerArguments: (): string[] => JSON.parse(readFileSync(join(folder.path, 'arguments.json'), 'utf8')),
    async stop() {
      await server.stop();
      worker.close();
      folder.remove();
    },
  };
}

export type ScriptedServer = Awaited<ReturnType<typeof serveScripted>>;

/** A promise and the function that resolves it. */
export function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}
