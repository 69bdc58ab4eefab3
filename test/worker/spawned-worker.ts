/** A real worker process, and a client of it. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { type ClientReadableStream, credentials } from '@grpc/grpc-js';
import { afterAll } from 'vitest';
import {
  type Admission,
  type Closing,
  type DeepPartial,
  type GenerateEvent,
  GenerateRequest,
  type ModelFacts,
  type Prompt,
  type Refusal,
  type Stats,
  type Token,
  type TokenCount,
  WorkerClient,
} from '../../proto/generated/worker.js';
import { compiledPath } from '../../src/paths.js';

export const scratchFolder = mkdtempSync(join(tmpdir(), 'rekindle-worker-'));
const children: ChildProcess[] = [];

afterAll(() => {
  for (const child of children) child.kill('SIGKILL');
  rmSync(scratchFolder, { recursive: true, force: true });
});

let socketCount = 0;
export const newSocketPath = () => join(scratchFolder, `${socketCount++}.sock`);

export interface Reply {
  kinds: string[];
  admission?: Admission;
  refusal?: Refusal;
  echoed: Token[];
  tokens: Token[];
  closing?: Closing;
}

export class Stream {
  readonly reply: Promise<Reply>;
  private readonly sofar: Reply = { kinds: [], echoed: [], tokens: [] };

  constructor(readonly call: ClientReadableStream<GenerateEvent>) {
    call.on('data', ({ event }: GenerateEvent) => {
      if (!event) return;
      this.sofar.kinds.push(event.$case);
      if (event.$case !== 'piece') Object.assign(this.sofar, { [event.$case]: event.value });
      else (event.value.prompt ? this.sofar.echoed : this.sofar.tokens).push(...event.value.tokens);
    });
    this.reply = once(call, 'end').then(() => this.sofar);
  }

  async until(kind: 'admission' | 'progress' | 'piece'): Promise<this> {
    while (!this.sofar.kinds.includes(kind)) await once(this.call, 'data');
    return this;
  }
}

export interface SpawnOptions {
  socket?: string;
  stdin?: 'pipe' | 'ignore';
  env?: NodeJS.ProcessEnv;
}

export const workerArguments = (model: string, socket: string) => [
  compiledPath('cli/main.js'),
  ...['worker', '--model_path', model, '--socket', socket, '--device', 'cpu', '--threads', '1'],
];

export class SpawnedWorker {
  readonly child: ChildProcess;
  readonly socket: string;
  readonly exit: Promise<{ status: number | null; stderr: string }>;
  private client!: WorkerClient;

  constructor(
    model: string,
    flags: string[] = [],
    { socket = newSocketPath(), stdin = 'pipe', env }: SpawnOptions = {},
  ) {
    this.socket = socket;
    this.child = spawn(process.execPath, [...workerArguments(model, socket), ...flags], {
      stdio: [stdin, 'ignore', 'pipe'],
      env: { ...process.env, ...env },
    });
    children.push(this.child);
    let stderr = '';
    this.child.stderr?.on('data', (data) => {
      stderr += data;
    });
    this.exit = once(this.child, 'close').then(([status]) => ({ status, stderr }));
  }

  async ready(): Promise<this> {
    const options = { 'grpc.initial_reconnect_backoff_ms': 20, 'grpc.max_reconnect_backoff_ms': 50 };
    this.client = new WorkerClient(`unix:${this.socket}`, credentials.createInsecure(), options);
    while (!(existsSync(this.socket) && (await this.describe().catch(() => undefined)))) {
      const exit = await Promise.race([this.exit, sleep(20)]);
      if (exit) throw new Error(`the worker exited: ${exit.stderr}`);
    }
    return this;
  }

  describe = () => this.unary<ModelFacts>('describe', {});
  stats = () => this.unary<Stats>('getStats', {});
  countTokens = (prompt: Prompt) => this.unary<TokenCount>('countTokens', prompt);
  cancel = (requestId: string) => this.unary('cancel', { requestId });
  forgetSession = (sessionId: string) => this.unary('forgetSession', { sessionId });
  generate = (request: DeepPartial<GenerateRequest>) => this.open(request).reply;
  open = (request: DeepPartial<GenerateRequest>) =>
    new Stream(this.client.generate(GenerateRequest.fromPartial(request)));

  unary<Answer>(method: keyof WorkerClient, request: object): Promise<Answer> {
    return promisify(this.client[method] as () => void).call(
      this.client,
      ...([request] as unknown as []),
    ) as Promise<Answer>;
  }
}

export const startWorker = (...options: ConstructorParameters<typeof SpawnedWorker>) =>
  new SpawnedWorker(...options).ready();
