/** Plays the session against one server, and times it as its client sees it. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import OpenAI from 'openai';
import { type Kind, sessionTurns, type Turn } from './script.js';
import { callOptions, type RunningServer, startServer } from './server.js';

export interface PlayedTurn {
  kind: Kind;
  /** From the signal to stop until the server is ready again, if that came before this turn. */
  restartSeconds?: number;
  firstTokenSeconds: number;
  seconds: number;
  /** A cancelled turn has no counts, and `prefilled` needs a server that reports its cached tokens. */
  prompt?: number;
  prefilled?: number;
  written?: number;
  text: string;
}

export interface Played {
  /** The first start, which is no part of `seconds`. */
  startSeconds: number;
  seconds: number;
  turns: PlayedTurn[];
}

export interface PlayOptions {
  /** Ends in `/v1`. */
  url: string;
  command: string[];
  model?: string;
  signal?: AbortSignal;
  onTurn?(turn: PlayedTurn, number: number): void;
}

const secondsSince = (start: number): number => (performance.now() - start) / 1000;

/** Reasoning is off, since a reply of fixed length would end inside it and never reach its edit. */
const EXTENSIONS = { ignore_eos: true, chat_template_kwargs: { enable_thinking: false } };

async function playTurn(client: OpenAI, model: string, turn: Turn, signal?: AbortSignal): Promise<PlayedTurn> {
  const { kind, messages, tokens, cancelAt } = turn;
  const request = { model, messages, max_tokens: tokens, temperature: 0, ...EXTENSIONS };
  const sentAt = performance.now();
  const stream = await client.chat.completions.create(
    { ...request, stream: true, stream_options: { include_usage: true } },
    callOptions(signal),
  );
  let text = '';
  let firstTokenSeconds: number | undefined;
  let usage: OpenAI.CompletionUsage | undefined;
  for await (const chunk of stream) {
    text += chunk.choices[0]?.delta.content ?? '';
    if (text) firstTokenSeconds ??= secondsSince(sentAt);
    usage = chunk.usage ?? usage;
    if (cancelAt !== undefined && text.length >= cancelAt) break;
  }
  const seconds = secondsSince(sentAt);
  const timed = { kind, firstTokenSeconds: firstTokenSeconds ?? seconds, seconds, text };
  if (cancelAt !== undefined) return timed;
  if (!usage) throw new Error('the stream ended without its usage');
  const { prompt_tokens: prompt, completion_tokens: written, prompt_tokens_details: details } = usage;
  if (written !== tokens) throw new Error(`a reply has ${written} tokens, and not ${tokens}: is ignore_eos supported?`);
  const prefilled = details?.cached_tokens === undefined ? undefined : prompt - details.cached_tokens;
  return { ...timed, prompt, prefilled, written };
}

/** The server's state and cache folders start empty, and last through the restart. */
export async function playSession({ url, command, model, signal, onTurn }: PlayOptions): Promise<Played> {
  // A server may close an idle connection just as the next turn begins, so none is kept.
  const client = new OpenAI({ baseURL: url, apiKey: 'none', maxRetries: 0, defaultHeaders: { connection: 'close' } });
  const home = mkdtempSync(join(tmpdir(), 'rekindle-session-'));
  let server: RunningServer | undefined;
  try {
    const launchedAt = performance.now();
    server = await startServer(command, client, home, signal);
    const startSeconds = secondsSince(launchedAt);
    const turns: PlayedTurn[] = [];
    for (const turn of sessionTurns()) {
      let restartSeconds: number | undefined;
      if (turn.afterRestart) {
        const stoppedAt = performance.now();
        await server.stop();
        server = await startServer(command, client, home, signal);
        restartSeconds = secondsSince(stoppedAt);
      }
      const played = { restartSeconds, ...(await playTurn(client, model ?? server.model, turn, signal)) };
      turns.push(played);
      onTurn?.(played, turns.length);
    }
    return { startSeconds, seconds: secondsSince(launchedAt) - startSeconds, turns };
  } finally {
    await server?.stop();
    rmSync(home, { recursive: true, force: true });
  }
}
