import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { decodeText } from '../../checkpoint/files.js';
import { messageOf } from '../../turn/errors.js';
import type { Client } from '../client.js';
import { type ServerChoice, withServer } from '../own-server.js';
import { StopSignals } from '../stop-signals.js';
import { Chat } from './chat.js';

export interface ChatFlags extends ServerChoice {
  model?: string;
  system?: string;
  tools?: string;
  session?: string;
  temperature?: number;
  maxTokens?: number;
  reasoningEffort?: string;
}

/** As a prompt, it stands for standard input alone. */
export const PIPED_ONLY = '-';
const SILENT_INPUT_MS = 3000;

function readTools(path: string | undefined): unknown {
  try {
    return path === undefined ? undefined : JSON.parse(decodeText(readFileSync(path)));
  } catch (error) {
    throw new Error(`cannot read --tools: ${messageOf(error)}`);
  }
}

async function readPiped(): Promise<string> {
  // A program that starts this one may leave the pipe open and mean nothing by it.
  const note = (): unknown => process.stderr.write('rekindle: waiting for the end of standard input\n');
  const timer = setTimeout(note, SILENT_INPUT_MS);
  return decodeText(await buffer(process.stdin).finally(() => clearTimeout(timer)));
}

/** The piped text comes first, so that another question about it finds it in the cache. */
async function wholePrompt(typed: string): Promise<string> {
  const piped = typed === PIPED_ONLY || !process.stdin.isTTY ? await readPiped() : '';
  const parts = [piped.replace(/(\r?\n)+$/, ''), typed === PIPED_ONLY ? '' : typed].filter((part) => part.trim());
  if (parts.length === 0) throw new Error('the prompt is empty: give one as an argument, or on standard input');
  return parts.join('\n\n');
}

/** A model that is named is loaded at once, so that a wrong name is found before the user has typed. */
async function modelName(client: Client, { model, own }: ChatFlags, signal: AbortSignal): Promise<string | undefined> {
  if (model !== undefined || own) return (await client.load(model, signal)).name;
  return client.firstModel(signal);
}

/** Without a prompt it is a conversation. */
export async function runChat(typed: string | undefined, flags: ChatFlags): Promise<void> {
  const tools = readTools(flags.tools);
  const prompt = typed === undefined ? undefined : await wholePrompt(typed);
  // One prompt needs no session, whose deletion would take its KV along.
  const ownSession = flags.session === undefined && prompt === undefined ? `chat-${randomUUID()}` : undefined;
  const sessionId = flags.session ?? ownSession;
  const sessionPath = `/v1/sessions/${encodeURIComponent(sessionId ?? '')}`;
  const settings = {
    session_id: sessionId,
    tools,
    temperature: flags.temperature,
    max_tokens: flags.maxTokens,
    reasoning_effort: flags.reasoningEffort,
  };
  const opening = flags.system === undefined ? [] : [{ role: 'system', content: flags.system }];
  await StopSignals.around(({ signal }) =>
    withServer(flags, signal, async (client): Promise<undefined> => {
      const model = await modelName(client, flags, signal);
      const reset = (): Promise<unknown> => client.json('POST', `${sessionPath}/reset`);
      await new Chat({ client, settings: { model, ...settings }, opening, reset, prompt }).run(
        model ?? 'no model',
        signal,
      );
      // A server that has gone has no session left to delete.
      if (ownSession) await client.json('DELETE', sessionPath).catch(() => {});
    }),
  );
}
