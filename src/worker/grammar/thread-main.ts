/** The program of a grammar thread: one instance of XGrammar, its compiled grammars and their matchers. */
import { createRequire } from 'node:module';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { CompiledGrammar, GrammarCompiler, GrammarMatcher } from '@mlc-ai/web-xgrammar';
import type { Answer, Command, PackedVocabulary } from './protocol.js';
import { isNeverUtf8, keepUtf8 } from './utf8.js';

type XGrammar = typeof import('@mlc-ai/web-xgrammar');

/** A grammar spells a control token between two of these. */
const controlFence = 0x01;
/** A grammar needs one character that it can never match. Tokens that contain either are never allowed. */
const impossible = 0x02;

/** XGrammar prints the cause of an error, and then throws without it. */
let complaint = '';
console.error = console.warn = (line: unknown) => {
  complaint ||= /^\[FATAL\] \S+ (.*)/s.exec(String(line))?.[1] ?? '';
};

/** The package is a UMD bundle that calls itself an ES module: it wants these globals, and sets one. */
async function loadXGrammar(): Promise<XGrammar> {
  const require = createRequire(import.meta.url);
  Object.assign(globalThis, { require, __filename: require.resolve('@mlc-ai/web-xgrammar') });
  await import('@mlc-ai/web-xgrammar');
  return (globalThis as unknown as { xgrammar: XGrammar }).xgrammar;
}

function byteSpelling(): string[] {
  let next = 0x100;
  return Array.from({ length: 0x100 }, (_none, byte) => {
    const printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCharCode(printable ? byte : next++);
  });
}

/** In GPT-2's spelling of bytes, the only way to hand over tokens that are not UTF-8. An empty one is never allowed. */
function spell({ bytes, offsets, controlTokens }: PackedVocabulary): string[] {
  const characters = byteSpelling();
  const controls = new Set(controlTokens);
  return Array.from({ length: offsets.length - 1 }, (_none, id) => {
    const token = bytes.subarray(offsets[id], offsets[id + 1]);
    if (token.includes(controlFence) || token.includes(impossible) || isNeverUtf8(token)) return '';
    const fence = controls.has(id) ? characters[controlFence] : '';
    return fence + token.reduce((text, byte) => text + characters[byte], '') + fence;
  });
}

const vocabulary = workerData as PackedVocabulary;
const port = parentPort as MessagePort;

async function open(): Promise<{ xgrammar: XGrammar; compiler: GrammarCompiler }> {
  const xgrammar = await loadXGrammar();
  const [tokens, stops] = [spell(vocabulary), [...vocabulary.stopTokens]];
  const tokenizer = await xgrammar.TokenizerInfo.createTokenizerInfo(tokens, 'byte_level', false, undefined, stops);
  return { xgrammar, compiler: await xgrammar.GrammarCompiler.createGrammarCompiler(tokenizer, false) };
}

const opened = open();

const allows = (mask: Int32Array, token: number): boolean => (((mask[token >> 5] ?? 0) >> (token & 31)) & 1) === 1;
const isDeadEnd = (mask: Int32Array): boolean => mask.every((word) => word === 0);

/** Follows one generation. Under `ignore_eos` that goes on after a stop token, and only more of them may follow. */
class Follower {
  private stops = 0;
  /** Of each accepted token. */
  private readonly lastBytes: Array<number | undefined> = [];

  constructor(readonly matcher: GrammarMatcher) {}

  async masksAlong(accepted: readonly number[], draft: readonly number[]): Promise<Int32Array[]> {
    let mask = await this.nextMask(accepted);
    if (isDeadEnd(mask)) throw new Error('the grammar allows no token here');
    const masks = [mask];
    let tried = 0;
    for (const token of draft) {
      if (!allows(mask, token)) break;
      mask = await this.nextMask([token]);
      tried++;
      if (isDeadEnd(mask)) break;
      masks.push(mask);
    }
    if (tried > 0) this.rollBack(tried);
    return masks;
  }

  private async nextMask(accepted: readonly number[]): Promise<Int32Array> {
    for (const token of accepted) {
      const isStop = vocabulary.stopTokens.includes(token);
      const allowed = this.stops > 0 ? isStop : this.matcher.acceptToken(token);
      if (!allowed) throw new Error(`the grammar does not allow token ${token} here`);
      if (isStop) this.stops++;
      this.lastBytes.push(vocabulary.bytes[(vocabulary.offsets[token + 1] ?? 0) - 1]);
    }
    if (this.stops === 0) {
      const allowed = await this.matcher.getNextTokenBitmask();
      keepUtf8(allowed, this.lastBytes.at(-1), (id) => vocabulary.bytes[vocabulary.offsets[id] ?? -1]);
      return allowed;
    }
    const mask = new Int32Array(Math.ceil((vocabulary.offsets.length - 1) / 32));
    for (const token of vocabulary.stopTokens) mask[token >> 5] = (mask[token >> 5] ?? 0) | (1 << (token & 31));
    return mask;
  }

  rollBack(count: number): void {
    const unseen = Math.min(count, Math.max(this.stops - 1, 0));
    this.stops = Math.max(this.stops - count, 0);
    this.lastBytes.splice(this.lastBytes.length - count);
    this.matcher.rollBack(count - unseen);
  }
}

const grammars = new Map<number, CompiledGrammar>();
const followers = new Map<number, Follower>();

async function run(command: Command): Promise<Int32Array[] | undefined> {
  const { xgrammar, compiler } = await opened;
  switch (command.kind) {
    case 'compile':
      grammars.set(command.grammar, await compiler.compileStructuralTag(command.structuralTag));
      return;
    case 'forget':
      grammars.get(command.grammar)?.dispose();
      grammars.delete(command.grammar);
      return;
    case 'open': {
      const grammar = grammars.get(command.grammar) as CompiledGrammar;
      followers.set(command.matcher, new Follower(await xgrammar.GrammarMatcher.createGrammarMatcher(grammar)));
      return;
    }
    case 'mask': {
      const follower = followers.get(command.matcher);
      if (!follower) throw new Error('the matcher has failed or been released');
      return follower.masksAlong(command.accepted, command.draft);
    }
    case 'rollBack':
      followers.get(command.matcher)?.rollBack(command.count);
      return;
    case 'release':
      followers.get(command.matcher)?.matcher.dispose();
      followers.delete(command.matcher);
      return;
  }
}

async function serve(command: Command): Promise<void> {
  let answer: Answer;
  complaint = '';
  try {
    answer = { masks: await run(command) };
  } catch (error) {
    // A matcher that has failed gives no further mask.
    if ('matcher' in command) await run({ kind: 'release', matcher: command.matcher });
    answer = { error: complaint || (error instanceof Error ? error.message : 'XGrammar cannot read it') };
  }
  if (command.kind !== 'compile' && command.kind !== 'mask') return;
  port.postMessage(
    answer,
    answer.masks?.map(({ buffer }) => buffer as ArrayBuffer),
  );
}

let queue = opened.then(() => port.postMessage({} satisfies Answer));
port.on('message', (command: Command) => {
  queue = queue.then(() => serve(command));
});
