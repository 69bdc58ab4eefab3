import type { Conversation, Tool, ToolChoice } from '../../turn/conversation.js';
import { invalidValue, unsupportedParameter } from '../../turn/errors.js';
import { type JsonObject, jsonObject } from '../../turn/json.js';
import { declareFunction } from '../../turn/tools.js';
import type { JsonBody } from '../body.js';
import { formatOf } from '../formats.js';
import { customParameters, customStrictness, describeTool } from '../openai/custom-tools.js';
import { N_PROBS } from '../openai/foreign-fields.js';
import { withReplyStart } from '../reply-start.js';
import { templateVariablesOf } from '../template-variables.js';
import { ONLY_EMPTY, onlyValues, refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { messagesOf } from './messages.js';
import type { ChatFields, ChosenTool } from './schema.js';

const UNSUPPORTED: UnsupportedFields = {
  ...N_PROBS,
  functions: { advice: 'Use tools.' },
  function_call: { advice: 'Use tool_choice.' },
  audio: { isNeutral: () => false, advice: 'The model produces text only.' },
  modalities: {
    isNeutral: (value) => (value as string[]).every((modality) => modality === 'text'),
    advice: 'The model produces text only.',
  },
  web_search_options: { isNeutral: () => false, advice: 'It does not search the web.' },
  moderation: ONLY_EMPTY,
  documents: { advice: 'Put them in a message, or in chat_template_kwargs.' },
  chat_template: { advice: 'Start it with --chat-template.' },
  add_special_tokens: onlyValues(false),
  reasoning_format: {
    isNeutral: (value) => !/^(none|raw|hidden)$|-legacy$/.test(String(value)),
    advice: 'Reasoning comes as reasoning_content, which include_reasoning: false leaves out.',
  },
  add_generation_prompt: {
    isNeutral: (value, body) => value === !body.field('continue_final_message'),
    advice: 'It must be false with continue_final_message, and true without.',
  },
  echo: {
    isNeutral: (value, body) => value === false || !body.field('continue_final_message'),
    advice: 'A reply has only the new text.',
  },
};

export function toolsOf(fields: Pick<ChatFields, 'tools'>, body: JsonBody): Tool[] {
  return (fields.tools ?? []).map((tool, index) => {
    const param = `tools[${index}]`;
    if (tool.type === 'custom') {
      if (!tool.custom) throw invalidValue(`${param}.custom`, `${param}.custom is missing.`);
      const { name, format } = tool.custom;
      const description = describeTool([tool.custom.description], format?.grammar);
      const declaration = declareFunction(
        jsonObject({ name, description, parameters: customParameters(format?.grammar) }),
      );
      return { name, declaration, ...customStrictness(name, format?.grammar) };
    }
    if ((tool.type ?? 'function') !== 'function') {
      throw unsupportedParameter(
        `${param}.type`,
        `${param} has the type "${tool.type}"; only "function" and "custom" are supported.`,
      );
    }
    if (!tool.function) throw invalidValue(`${param}.function`, `${param} has no function.`);
    const outer = new Map(body.exact('tools', index) as JsonObject).set('type', 'function');
    const declaration = declareFunction(outer.get('function') as JsonObject, outer);
    return { name: tool.function.name, strict: tool.function.strict ?? false, declaration };
  });
}

const nameOf = (tool: ChosenTool): string => (tool.type === 'custom' ? tool.custom : tool.function).name;

function toolChoiceOf(given: ChatFields['tool_choice'], tools: Tool[]): ToolChoice {
  let choice: ToolChoice;
  if (given == null || typeof given === 'string') choice = { mode: given ?? 'auto' };
  else if (given.type !== 'allowed_tools') choice = { mode: 'required', only: [nameOf(given)] };
  else choice = { mode: given.allowed_tools.mode, only: given.allowed_tools.tools.map(nameOf) };

  const unknown = choice.only?.find((name) => !tools.some((tool) => tool.name === name));
  if (unknown) throw invalidValue('tool_choice', `tool_choice names "${unknown}", which is not among the tools.`);
  if (choice.mode === 'required' && (choice.only ?? tools).length === 0) {
    throw invalidValue('tool_choice', 'tool_choice requires a call, but there is no tool to call.');
  }
  return choice;
}

/** Servers and providers each have their own switch. */
function thinksOf({ thinking, reasoning, enable_thinking: flag }: ChatFields): boolean | undefined {
  const byType = typeof thinking === 'boolean' ? thinking : thinking?.type ? thinking.type !== 'disabled' : undefined;
  return byType ?? reasoning?.enabled ?? flag ?? undefined;
}

function continued(conversation: Conversation, part: ChatFields['continue_final_message']): Conversation {
  const param = 'continue_final_message';
  const last = conversation.messages.at(-1);
  if (last?.role !== 'assistant' || last.calls.length > 0) {
    throw invalidValue(param, `${param} needs a final assistant message without tool calls.`);
  }
  if (part === 'reasoning_content' || (last.content === '' && last.reasoning !== '')) {
    throw unsupportedParameter(param, `${param} can continue a message's content, but not its reasoning.`);
  }
  return withReplyStart(conversation, last, param);
}

export function conversationOf(fields: ChatFields, body: JsonBody): Conversation {
  refuseUnsupported(body, UNSUPPORTED);
  const tools = toolsOf(fields, body);
  const conversation: Conversation = {
    messages: messagesOf(fields.messages, body),
    tools,
    toolChoice: toolChoiceOf(fields.tool_choice, tools),
    parallelCalls: fields.parallel_tool_calls ?? true,
    responseFormat: formatOf(body),
    reasoningEffort:
      fields.reasoning_effort ?? fields.reasoning?.effort ?? (thinksOf(fields) === false ? 'none' : undefined),
    returnReasoning:
      fields.chat_template_kwargs?.return_reasoning ?? fields.include_reasoning ?? !fields.reasoning?.exclude,
    templateVariables: templateVariablesOf(body, thinksOf(fields)),
  };
  return fields.continue_final_message ? continued(conversation, fields.continue_final_message) : conversation;
}
