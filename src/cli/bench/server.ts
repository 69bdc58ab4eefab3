/** `bench --url`: times a server's chat completions as a client sees them. It needs only the standard fields. */
import { randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { decodeText } from '../../checkpoint/files.js';
import { printable } from '../../printable.js';
import { Client, StatusError, type Target } from '../client.js';
import { median, type Plan, type Result } from './measure.js';
import { COLUMNS, headerOf, lineOf } from './table.js';

export interface ServerBenchFlags extends Plan, Target {
  json: boolean;
  text?: string;
}

/** Most tokenizers have one token for each. */
const WORDS: string[] =
  `time year people way day man thing woman life child world school state family student group country
  problem hand part place case week company system program question work number night point home water room mother area
  money story fact month lot right study book eye job word business issue side kind head house service friend father power
  hour game line end member law car city name team minute idea body back face level office door health person art`.split(
    /\s+/,
  );

/** For a server that does not know `ignore_eos`. */
const GO_ON = 'Write a very long story.';
const SAMPLE_WORDS = 64;

const randomWords = (count: number): string[] =>
  Array.from({ length: count }, () => WORDS[randomInt(WORDS.length)] as string);

/** Each text starts with random words, since the server may have cached those of an earlier benchmark. */
function wordSource(file: string | undefined): (count: number) => string[] {
  if (file === undefined) return randomWords;
  const words = decodeText(readFileSync(file)).match(/\S+/g);
  if (!words) throw new Error(`${file} holds no text`);
  let at = 0;
  return (count) => [
    ...randomWords(Math.min(count, 3)),
    ...Array.from({ length: count - 3 }, () => words[at++ % words.length] as string),
  ];
}

interface Timed {
  promptTokens: number;
  tokens: number;
  sentAt: number;
  firstAt: number;
  lastAt: number;
}

class Timer {
  /** Undefined once the server has refused it. */
  private ignoreEos: true | undefined = true;

  constructor(
    private readonly client: Client,
    private readonly model: string | undefined,
  ) {}

  /** The first request, which also loads the model. */
  async probe(words: string[]): Promise<Timed> {
    try {
      return await this.time(words, 1);
    } catch (error) {
      if (!(error instanceof StatusError && (error.status === 400 || error.status === 422))) throw error;
      this.ignoreEos = undefined;
      return this.time(words, 1);
    }
  }

  async time(words: string[], maxTokens: number): Promise<Timed> {
    const body = {
      model: this.model,
      messages: [{ role: 'user', content: `${words.join(' ')}\n\n${GO_ON}` }],
      max_tokens: maxTokens,
      temperature: 0,
      ignore_eos: this.ignoreEos,
      stream_options: { include_usage: true },
    };
    const sentAt = performance.now();
    const arrivals: number[] = [];
    let counts: Pick<Timed, 'promptTokens' | 'tokens'> | undefined;
    for await (const { choices, usage } of this.client.stream(body)) {
      const [choice] = choices ?? [];
      // A chunk with the role alone can come before the prefill. The last tokens may have no text, so the end counts too.
      const hasText = Object.entries(choice?.delta ?? {}).some(([name, value]) => name !== 'role' && value?.length);
      if (hasText || choice?.finish_reason) arrivals.push(performance.now());
      if (usage) counts = { promptTokens: usage.prompt_tokens, tokens: usage.completion_tokens };
    }
    const [firstAt, lastAt] = [arrivals[0], arrivals.at(-1)];
    if (firstAt === undefined || lastAt === undefined) throw new Error('the server streamed no reply');
    if (!counts) throw new Error('the server streams no usage, so its tokens cannot be counted');
    return { ...counts, sentAt, firstAt, lastAt };
  }
}

const firstTokenMs = (runs: Timed[]): number => median(runs.map(({ sentAt, firstAt }) => firstAt - sentAt));

/** Over the whole span, so that a server which answers one request at a time gets no credit for the width. */
function decodeRate(together: Timed[]): number {
  const tokens = together.reduce((sum, run) => sum + run.tokens - 1, 0);
  if (tokens < 1) throw new Error('the replies end after one token, so decoding cannot be timed');
  const span = Math.max(...together.map(({ lastAt }) => lastAt)) - Math.min(...together.map(({ firstAt }) => firstAt));
  return (1000 * tokens) / span;
}

async function* measure(timer: Timer, draw: (count: number) => string[], plan: Plan): AsyncGenerator<Result> {
  const bare = (await timer.probe([])).promptTokens;
  const tokensPerWord = ((await timer.time(draw(SAMPLE_WORDS), 1)).promptTokens - bare) / SAMPLE_WORDS;
  if (!(tokensPerWord > 0)) throw new Error("the server's count of prompt tokens does not grow with the prompt");
  const wordsFor = (tokens: number): string[] => draw(Math.ceil(tokens / tokensPerWord));
  for (const depth of plan.depths) {
    const context = wordsFor(depth);
    const { promptTokens: before } = await timer.time(context, 1);
    const repeat = async (requests: number, tokens: number, maxTokens: number): Promise<Timed[][]> => {
      const extend = (): Promise<Timed> => timer.time([...context, ...wordsFor(tokens)], maxTokens);
      const runs: Timed[][] = [];
      for (let run = 0; run < plan.runs; run++) runs.push(await Promise.all(Array.from({ length: requests }, extend)));
      return runs;
    };
    if (plan.prefill > 0) {
      const runs = (await repeat(1, plan.prefill, 1)).flat();
      yield {
        ...{ test: 'prefill', depth, requests: 1 },
        tokens: Math.round(median(runs.map((run) => run.promptTokens - before))),
        tokensPerSecond: median(runs.map((run) => (1000 * (run.promptTokens - before)) / (run.firstAt - run.sentAt))),
        firstTokenMs: firstTokenMs(runs),
      };
    }
    for (const requests of plan.widths) {
      const runs = await repeat(requests, 1, plan.decode + 1);
      yield {
        ...{ test: 'decode', depth, requests },
        tokens: Math.round(median(runs.flat().map((run) => run.tokens - 1))),
        tokensPerSecond: median(runs.map(decodeRate)),
        firstTokenMs: firstTokenMs(runs.flat()),
      };
    }
  }
}

export async function benchServer(name: string | undefined, flags: ServerBenchFlags): Promise<void> {
  const draw = wordSource(flags.text);
  const client = new Client(flags);
  const model = name ?? (await client.firstModel());
  if (model === undefined) throw new Error('the server lists no model, so name one');
  const print = (line: string): unknown => flags.json || process.stdout.write(`${line}\n`);
  const results: Result[] = [];
  for await (const result of measure(new Timer(client, model), draw, flags)) {
    if (results.push(result) === 1) print(`${printable(model)} at ${client.url}\n\n${headerOf(COLUMNS)}`);
    print(lineOf(COLUMNS, result));
  }
  if (flags.json) process.stdout.write(`${JSON.stringify({ model, url: client.url, results }, null, 2)}\n`);
}
