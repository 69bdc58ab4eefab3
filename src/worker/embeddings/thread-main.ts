/** Runs the ONNX model. It has a thread of its own because onnxruntime-node blocks its caller. */
import { availableParallelism, getPriority, setPriority } from 'node:os';
import { parentPort, workerData } from 'node:worker_threads';
import type { EmbeddingModel } from '../../checkpoint/embedding-model.js';
import { messageOf } from '../errors.js';
import { pool } from './pooling.js';

export interface ThreadSetup {
  model: EmbeddingModel;
  /** What the model gives for each input. */
  output: 'embedding' | 'logit';
}

export interface EncoderInput {
  ids: number[];
  /** For each token, the text of a pair to which it belongs. */
  typeIds: number[];
}

/** One for each batch of inputs, in their order. */
export type ThreadAnswer = { vectors: Float32Array[] } | { error: string };

/** The little that is used of onnxruntime-node, declared here so that the project compiles without it. */
interface Runtime {
  Tensor: new (type: 'int64', data: BigInt64Array, dims: number[]) => object;
  InferenceSession: { create(path: string, options: object): Promise<Session> };
}
interface Session {
  inputNames: string[];
  outputNames: string[];
  run(feeds: Record<string, object>): Promise<Outputs>;
}
type Outputs = Record<string, { data: unknown; dims: number[] }>;

const PACKAGE = 'onnxruntime-node';
const NICENESS = 5;
const { model, output } = workerData as ThreadSetup;
const KIND = output === 'logit' ? 'cross-encoder' : 'sentence-embedding model';

/** Each input's value at a text's token. Padding is 0 in all of them. */
const INPUTS: Record<string, (text: EncoderInput, position: number) => number | undefined> = {
  input_ids: ({ ids }, position) => ids[position],
  attention_mask: () => 1,
  token_type_ids: ({ typeIds }, position) => typeIds[position],
  position_ids: (_, position) => position,
};

async function open(): Promise<{ runtime: Runtime; session: Session }> {
  // On Linux this is the thread's priority, which the runtime's threads inherit. So chat comes first.
  if (process.platform === 'linux') setPriority(Math.min(19, getPriority() + NICENESS));
  const runtime: Runtime = await import(PACKAGE).catch((error) => {
    const cause =
      error.code === 'ERR_MODULE_NOT_FOUND' ? 'is not installed' : `does not load (${messageOf(error).split('\n')[0]})`;
    throw new Error(
      `${PACKAGE} ${cause}; in Rekindle's folder, run: npm install --ignore-scripts --save-optional ${PACKAGE}`,
    );
  });
  const session = await runtime.InferenceSession.create(model.onnxPath, {
    intraOpNumThreads: Math.max(1, Math.min(4, availableParallelism() >> 2)),
    logSeverityLevel: 4,
    extra: { session: { intra_op: { allow_spinning: '0' } } },
  });
  const unknown = session.inputNames.find((name) => !Object.hasOwn(INPUTS, name));
  if (unknown) throw new Error(`it wants the input "${unknown}", so it is no ${KIND}`);
  return { runtime, session };
}

const opened = open();

async function run(texts: EncoderInput[]): Promise<Float32Array[]> {
  const { runtime, session } = await opened;
  const longest = Math.max(...texts.map(({ ids }) => ids.length));
  const feeds = session.inputNames.map((name) => {
    const data = new BigInt64Array(texts.length * longest);
    for (const [row, text] of texts.entries())
      data.set(
        text.ids.map((_, at) => BigInt(INPUTS[name]?.(text, at) ?? 0)),
        row * longest,
      );
    return [name, new runtime.Tensor('int64', data, [texts.length, longest])];
  });
  const outputs = await session.run(Object.fromEntries(feeds));
  return output === 'logit' ? logitsOf(outputs, texts) : embeddingsOf(outputs, texts, longest);
}

function logitsOf({ logits }: Outputs, texts: EncoderInput[]): Float32Array[] {
  const data = logits?.data;
  if (!(data instanceof Float32Array) || data.length !== texts.length) {
    throw new Error(`it does not give one 32-bit logit for a pair, so it is no ${KIND}`);
  }
  return texts.map((_, row) => data.slice(row, row + 1));
}

function embeddingsOf(outputs: Outputs, texts: EncoderInput[], longest: number): Float32Array[] {
  const { data, dims } = outputs.last_hidden_state ??
    outputs.token_embeddings ??
    outputs.sentence_embedding ?? { dims: [] };
  if (!(data instanceof Float32Array)) throw new Error('it has no output of 32-bit token or sentence embeddings');
  const width = dims.at(-1) as number;
  if (dims.length === 2) return texts.map((_, row) => data.slice(row * width, (row + 1) * width));
  return texts.map(({ ids }, row) =>
    pool(data.subarray(row * longest * width, (row * longest + ids.length) * width), width, model.pooling),
  );
}

// A failure to open is the answer to every batch.
let last: Promise<unknown> = opened.catch(() => {});
parentPort?.on('message', (texts: EncoderInput[]) => {
  const answer = (message: ThreadAnswer): void => parentPort?.postMessage(message);
  last = last
    .then(() => run(texts))
    .then(
      (vectors) => answer({ vectors }),
      (error) => answer({ error: messageOf(error) }),
    );
});
