import type { Worker } from 'node:worker_threads';
import type { Logger } from 'pino';
import type { ModelFacts, Prompt } from '../../proto/generated/worker.js';
import type { ToolParserName } from '../dialects/contract.js';
import { pickDialect } from '../dialects/index.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import type { Activity } from './activity.js';
import { asRequestError } from './choice.js';
import type { Conversation } from './conversation.js';
import { type TurnDefaults, withDefaultVariables } from './defaults.js';
import { messageOf, RequestError } from './errors.js';
import { FileReader } from './files/reader.js';
import { GrammarWriter } from './grammar/writer.js';
import type { ImagePolicy } from './images/data-url.js';
import { ImageGate } from './images/gate.js';
import type { Limits } from './limits.js';
import { type ChatProfile, planChat } from './plan.js';
import { PromptRenderer } from './prompt/renderer.js';
import { Sessions } from './sessions/sessions.js';
import { TranscriptFiles } from './sessions/transcript-files.js';

/** What all turns of one loaded model share. */
export interface TurnService {
  readonly modelId: string;
  /** They change when the worker restarts. */
  readonly facts: ModelFacts;
  readonly supervisor: Supervisor;
  /** Absent for a model without a chat template. */
  readonly chat: ChatProfile | undefined;
  /** The chat's own, if there is one. */
  readonly grammars: GrammarWriter;
  readonly sessions: Sessions;
  /** The server's, which all its models share. */
  readonly activity: Activity;
  readonly limits: Limits;
  readonly defaults: TurnDefaults;
  readonly log: Logger;
  /** Lines for the start-up summary. */
  readonly notes: string[];
  /** Turns that have not reached the worker yet. */
  waiting: number;
}

export interface ServiceOptions
  extends Pick<TurnService, 'modelId' | 'supervisor' | 'activity' | 'limits' | 'defaults' | 'log'> {
  /** In place of the model's own. */
  templates?: Pick<ModelFacts, 'chatTemplate' | 'toolChatTemplate'>;
  templateThread: Worker;
  allowChatmlFallback: boolean;
  toolParser?: ToolParserName;
  think: boolean;
  imagePolicy: ImagePolicy;
}

const CHATML_TEMPLATE =
  "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}" +
  "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

async function openChat(options: ServiceOptions, facts: ModelFacts, notes: string[]): Promise<ChatProfile | undefined> {
  const { chatTemplate, toolChatTemplate } = options.templates ?? facts;
  // Some files hold only the name of a template that is built into llama.cpp. It would render no message.
  const isName = chatTemplate !== undefined && /^[\w.-]+$/.test(chatTemplate);
  const template = (isName ? undefined : chatTemplate) ?? (options.allowChatmlFallback ? CHATML_TEMPLATE : undefined);
  if (template === undefined) {
    void options.templateThread.terminate();
    const lack = isName ? `only the name of a chat template, ${chatTemplate}` : 'no chat template';
    notes.push(`The model has ${lack}, so chat needs --chat-template or --allow-chatml-fallback.`);
    return undefined;
  }
  const { bosToken, eosToken, addedTokens } = facts;
  const { toolParser, think } = options;
  const setup = {
    template,
    toolTemplate: toolChatTemplate,
    bosToken,
    eosToken,
    addedTokens,
    toolParser,
    think,
    imagePlaceholder: facts.vision?.placeholder,
  };
  const renderer = new PromptRenderer(setup, options.limits.templateTimeoutMs);
  try {
    const { dialectSource, notes: templateNotes } = await renderer.start(options.templateThread);
    const dialect = pickDialect(dialectSource);
    notes.push(...templateNotes, ...dialect.notes);
    const images = new ImageGate(options.supervisor, facts.vision !== undefined, options.imagePolicy, options.limits);
    return {
      renderer,
      grammars: new GrammarWriter(dialectSource, options.limits.grammarTimeoutMs),
      dialect,
      images,
      files: new FileReader(options.limits),
    };
  } catch (error) {
    renderer.close();
    throw new Error(`the chat template cannot be used: ${messageOf(error)}`);
  }
}

/** Saved files are named by the identity, so a change of it would lose them. */
function transcriptFilesOf({ templates, log }: ServiceOptions, facts: ModelFacts): TranscriptFiles | undefined {
  const { savedKv } = facts;
  const { chatTemplate, toolChatTemplate } = templates ?? facts;
  const identity = JSON.stringify([savedKv?.vocabulary, chatTemplate, toolChatTemplate]);
  return savedKv && new TranscriptFiles(savedKv.folder, identity, log);
}

/** The supervisor's worker must be ready. */
export async function openTurnService(options: ServiceOptions): Promise<TurnService> {
  const { modelId, supervisor, activity, limits, defaults, log } = options;
  const { facts } = supervisor;
  const notes = [...facts.notes];
  const chat = await openChat(options, facts, notes);
  const sessions = new Sessions(limits.transcriptBytes, transcriptFilesOf(options, facts));
  return {
    modelId,
    get facts(): ModelFacts {
      return supervisor.facts;
    },
    supervisor,
    chat,
    grammars: chat?.grammars ?? new GrammarWriter(undefined, limits.grammarTimeoutMs),
    sessions,
    activity,
    limits,
    defaults,
    log,
    notes,
    waiting: 0,
  };
}

/** The worker saves its KV as it stops. */
export async function closeTurnService({ supervisor, sessions, chat, grammars }: TurnService): Promise<void> {
  await supervisor.stop();
  await sessions.settled();
  chat?.renderer.close();
  grammars.close();
}

export function chatOf({ chat }: TurnService): ChatProfile {
  if (chat) return chat;
  const advice = 'Use /v1/completions, or start the server with --chat-template or --allow-chatml-fallback.';
  throw new RequestError(400, 'no_chat_template', `The model has no chat template. ${advice}`, 'messages');
}

/** The prompt that a turn would get. It waits for no session, and changes no transcript or KV. */
export async function promptOf(
  service: TurnService,
  conversation: Conversation,
  sessionId: string | undefined,
  signal: AbortSignal,
): Promise<Prompt> {
  if (sessionId !== undefined) await service.sessions.recall(sessionId);
  const transcript = sessionId === undefined ? undefined : service.sessions.transcriptOf(sessionId).copy();
  try {
    const chat = chatOf(service);
    const filled = withDefaultVariables(conversation, service.defaults, chat.dialect);
    const known = transcript ? filled : await service.sessions.knownReplies.recognize(filled);
    return (await planChat(chat, known, transcript, signal)).prompt;
  } catch (error) {
    throw asRequestError(error);
  }
}

export async function countPromptTokens(
  service: TurnService,
  conversation: Conversation,
  sessionId: string | undefined,
  signal: AbortSignal,
  /** Counting stops at some number above it. */
  countLimit?: number,
): Promise<number> {
  const prompt = await promptOf(service, conversation, sessionId, signal);
  try {
    return await service.supervisor.link.countTokens({ ...prompt, countLimit });
  } catch (error) {
    throw asRequestError(error);
  }
}

/** Drops a session's transcript and KV, after the turns that came before. */
export async function forgetSession({ sessions, supervisor, facts }: TurnService, id: string): Promise<void> {
  const release = await sessions.lock(id);
  try {
    await sessions.forget(id);
    // A worker that is down has lost its KV, but not what it had saved: the client is told to try again then.
    if (supervisor.isUp || facts.savedKv) await supervisor.link.forgetSession(id);
  } catch (error) {
    throw asRequestError(error);
  } finally {
    release();
  }
}
