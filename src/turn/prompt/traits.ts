import { type Json, type JsonObject, jsonObject } from '../json.js';
import { ChatTemplate, type RenderInput, type TemplateTokens } from '../template/chat-template.js';
import { probeFrames, type StandInFrames } from './stand-ins.js';

/** What a template does with unusual input. Few of them say so, so it is found by rendering marked text. */
export interface TemplateTraits {
  /** Why the plainest conversation does not render. */
  failure?: string;
  /** It renders a request with tools, and shows none. One that throws on them does not ignore them. */
  ignoresTools: boolean;
  /** It throws on a call's arguments unless they are JSON text. */
  needsTextArguments: boolean;
  /** It lists the tools, but leaves the calls out of past messages. */
  dropsCalls: boolean;
  /** It shows only the first call of a message. */
  showsOneCall: boolean;
  /** It shows the system text, also when the last message is not the user's. */
  takesSystem: boolean;
  takesLateSystem: boolean;
  /** User and assistant must take turns, the user first. */
  alternates: boolean;
  /** Set if the alternation skips calls and their results. */
  standInFrames?: StandInFrames;
  needsUser: boolean;
  /** It throws on a call's id unless that is nine letters or digits. */
  needsShortIds: boolean;
  takesEmptyReply: boolean;
  /** It renders a tool result that follows no call. */
  takesLoneResult: boolean;
  /** `add_generation_prompt` adds something behind a tool result. */
  promptsAfterResult: boolean;
  /** It puts a space between the generation prompt and a reply, so the model writes that space first. */
  spacesReplies: boolean;
}

export const PROBE_STEPS = 200_000;
export const TOOL_NAME = 'probe_tool_name';
const SHORT_ID = 'probecall';
const LONG_ID = 'call_with_a_long_id';

const say = (role: string, content: string, more: Record<string, Json> = {}): JsonObject =>
  jsonObject({ role, content, ...more });
const SYSTEM = say('system', 'probe-system');
const USER = say('user', 'probe-user');
const ASSISTANT = say('assistant', 'probe-assistant');
const callWith = (id: string, args: Json, names = [TOOL_NAME]): JsonObject =>
  say('assistant', '', {
    tool_calls: names.map((name) =>
      jsonObject({ id, type: 'function', function: jsonObject({ name, arguments: args }) }),
    ),
  });
const resultFor = (id: string): JsonObject => say('tool', 'probe-result', { tool_call_id: id, name: TOOL_NAME });
const RESULT = resultFor(SHORT_ID);
const PARAMETERS = jsonObject({
  type: 'object',
  properties: jsonObject({ text: jsonObject({ type: 'string', description: 'Some text.' }) }),
  required: ['text'],
});
export const PROBE_TOOL = jsonObject({
  type: 'function',
  function: jsonObject({ name: TOOL_NAME, description: 'A tool.', parameters: PARAMETERS }),
});
const TOOLS = [PROBE_TOOL];

function render(template: ChatTemplate, messages: JsonObject[], options: Partial<RenderInput> = {}): string {
  const input = { messages: messages.map((fields) => ({ fields })), generationPrompt: true, maxSteps: PROBE_STEPS };
  return template.render({ ...input, date: 0, ...options });
}

/** What `add_generation_prompt` adds behind a user's message. */
export function generationPromptOf(template: ChatTemplate, variables?: JsonObject): string {
  const open = render(template, [USER], { variables });
  const closed = render(template, [USER], { variables, generationPrompt: false });
  let shared = 0;
  while (shared < closed.length && open[shared] === closed[shared]) shared++;
  return open.slice(shared);
}

export function rendersWith(template: ChatTemplate, options: Partial<RenderInput>): boolean {
  try {
    render(template, [USER], options);
    return true;
  } catch {
    return false;
  }
}

/** transformers passes none for no tools. A template that was written for tools alone needs an empty list instead. */
export function openTemplate(source: string, tokens: TemplateTokens): ChatTemplate {
  const template = new ChatTemplate(source, tokens);
  const needsList = !rendersWith(template, {}) && rendersWith(template, { tools: [] });
  return needsList ? new ChatTemplate(source, tokens, []) : template;
}

export function probeTemplate(template: ChatTemplate): TemplateTraits {
  let lastError = '';
  const attempt = (messages: JsonObject[], options?: Partial<RenderInput>): string => {
    try {
      return render(template, messages, options);
    } catch (error) {
      lastError = error instanceof Error ? error.message : String(error);
      return '';
    }
  };
  const failure = attempt([USER]) === '' ? lastError || 'it writes nothing' : undefined;
  const withTools = attempt([USER], { tools: TOOLS });
  const ignoresTools = withTools !== '' && !withTools.includes(TOOL_NAME);
  const tools = ignoresTools ? undefined : TOOLS;

  const late = attempt([SYSTEM, USER, ASSISTANT, say('system', 'probe-late'), USER], { tools });
  const repeatsTools = late.split(TOOL_NAME).length > withTools.split(TOOL_NAME).length;
  const throwsOn = (...messages: JsonObject[]): boolean => attempt(messages, { tools }) === '';
  const exchangeWith = (args: Json): JsonObject[] => [USER, callWith(SHORT_ID, args), RESULT];
  const needsTextArguments = throwsOn(...exchangeWith(new Map())) && !throwsOn(...exchangeWith('{}'));
  const noArguments = needsTextArguments ? '{}' : new Map();
  const exchange = exchangeWith(noArguments);
  const afterResult = attempt(exchange, { tools });
  const takesExchange = !ignoresTools && afterResult !== '';
  const twoCalls = attempt([USER, callWith(SHORT_ID, noArguments, [TOOL_NAME, 'probe_second']), RESULT], { tools });
  const alternates = attempt([USER, USER]) === '' || attempt([ASSISTANT, USER]) === '';
  const skipsCalls = alternates && takesExchange && throwsOn(...exchange, USER) && !throwsOn(...exchange, ASSISTANT);
  const closed = (...messages: JsonObject[]): string => attempt(messages, { generationPrompt: false });
  const answered = closed(SYSTEM, USER, ASSISTANT);
  const losesSystem = answered !== '' && !answered.includes('probe-system');
  return {
    failure,
    ignoresTools,
    needsTextArguments,
    dropsCalls: takesExchange && afterResult === attempt([USER, say('assistant', ''), RESULT], { tools }),
    showsOneCall: takesExchange && twoCalls === afterResult,
    spacesReplies: !failure && attempt([USER, ASSISTANT]).startsWith(`${attempt([USER])} probe-assistant`),
    takesSystem: attempt([SYSTEM, USER]).includes('probe-system') && !losesSystem,
    takesLateSystem: late.indexOf('probe-late') > late.indexOf('probe-assistant') && !repeatsTools,
    alternates,
    standInFrames: skipsCalls ? probeFrames((message) => closed(USER, message).slice(closed(USER).length)) : undefined,
    needsUser: attempt([SYSTEM], { tools }) === '',
    needsShortIds: takesExchange && throwsOn(USER, callWith(LONG_ID, noArguments), resultFor(LONG_ID)),
    takesEmptyReply: throwsOn(USER, ASSISTANT, USER) || !throwsOn(USER, say('assistant', ''), USER),
    takesLoneResult:
      attempt([USER, ASSISTANT, RESULT], { tools }).includes('probe-result') &&
      !throwsOn(USER, RESULT, ASSISTANT, RESULT, ASSISTANT),
    promptsAfterResult: afterResult === '' || afterResult !== attempt(exchange, { tools, generationPrompt: false }),
  };
}
