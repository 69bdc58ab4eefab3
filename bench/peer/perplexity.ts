/**
 * Perplexity on the same file and text as llama-perplexity, which scores the second half of each run of 512 tokens.
 * `node dist/bench/peer/perplexity.js LLAMA_CPP_BIN MODEL.gguf TEXT [CHUNKS] [f16|q8_0]`
 * The last is the type of both engines' KV.
 */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Tokenizer } from 'tokenizers';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { LocalEngine } from '../../src/cli/bench/local-engine.js';
import type { KvType } from '../../src/worker/addon.js';

const CHUNK = 512;

async function ours(model: string, text: string, chunks: number, kvType: KvType): Promise<number> {
  const checkpoint = openCheckpoint(model);
  const bos = checkpoint.addBos && checkpoint.bosId !== undefined ? [checkpoint.bosId] : [];
  const encoding = await Tokenizer.fromString(checkpoint.tokenizerJson).encode(text, null, { addSpecialTokens: false });
  const ids = [...bos, ...encoding.getIds()];
  if (ids.length < chunks * CHUNK) throw new Error(`the text has ${ids.length} tokens, too few for ${chunks} chunks`);
  const local = await LocalEngine.load(checkpoint, { device: 'auto', maxContext: CHUNK + 1, kvType });
  const logprobs: number[] = [];
  for (let chunk = 0; chunk < chunks; chunk++) {
    const prompt = Uint32Array.from(ids.slice(chunk * CHUNK, (chunk + 1) * CHUNK));
    prompt.set(bos);
    const { tokens } = await local.generate({ prompt, maxTokens: 0, scorePrompt: true, topLogprobs: 0 });
    logprobs.push(...tokens.slice(CHUNK / 2).map(({ logprob }) => logprob as number));
  }
  console.log(`on ${local.engine.facts().device}, over ${logprobs.length} tokens`);
  local.engine.close();
  return Math.exp(-logprobs.reduce((sum, value) => sum + value) / logprobs.length);
}

async function theirs(folder: string, model: string, file: string, chunks: number, kvType: KvType): Promise<number> {
  const args = ['-m', model, '-f', file, '-c', `${CHUNK}`, '--chunks', `${chunks}`, '--no-escape'];
  const { stdout, stderr } = await promisify(execFile)(join(folder, 'llama-perplexity'), [
    ...args,
    ...['-t', `${availableParallelism()}`, '-ctk', kvType, '-ctv', kvType],
  ]);
  const estimate = /Final estimate: PPL = ([\d.]+)/.exec(stdout + stderr)?.[1];
  if (!estimate) throw new Error(`llama-perplexity gave no estimate:\n${stderr.slice(-2000)}`);
  return Number(estimate);
}

const [folder, model, file, chunks = '8', kvType = 'f16'] = process.argv.slice(2);
if (!folder || !model || !file) throw new Error("name the folder of llama.cpp's programs, a GGUF file and a text");
if (kvType !== 'f16' && kvType !== 'q8_0') throw new Error(`the KV type must be f16 or q8_0, and not ${kvType}`);
const own = await ours(model, readFileSync(file, 'utf8'), Number(chunks), kvType);
const peer = await theirs(folder, model, file, Number(chunks), kvType);
console.log(`${own.toFixed(4)} against ${peer.toFixed(4)}: ${(100 * (own / peer - 1)).toFixed(2)}%`);
