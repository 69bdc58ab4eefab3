import type { ResponseFormat } from '../../dialects/contract.js';
import type { Conversation, Tool, ToolChoice } from '../../turn/conversation.js';
import { invalidValue, unsupportedParameter } from '../../turn/errors.js';
import type { JsonObject } from '../../turn/json.js';
import { declareFunction } from '../../turn/tools.js';
import type { JsonBody } from '../body.js';
import { messagesOf } from './messages.js';
import type { ChatFields } from './schema.js';

const UNSUPPORTED_FIELDS = {
  functions: 'Use tools in place of functions.',
  function_call: 'Use tool_choice in place of function_call.',
  audio: 'The model cannot produce audio.',
  web_search_options: 'This server does not search the web.',
};

function refuseUnsupported(fields: ChatFields, body: JsonBody): void {
  for (const [name, message] of Object.entries(UNSUPPORTED_FIELDS)) {
    const value = body.field(name);
    const isEmpty = value === undefined || (Array.isArray(value) && value.length === 0);
    if (!isEmpty) throw unsupportedParameter(name, message);
  }
  if (fields.modalities?.some((modality) => modality !== 'text')) {
    throw unsupportedParameter('modalities', 'The model produces text only.');
  }
}

function toolsOf(fields: ChatFields, body: JsonBody): Tool[] {
  return (fields.tools ?? []).map((tool, index) => {
    const param = `tools[${index}]`;
    if ((tool.type ?? 'function') !== 'function') {
      throw unsupportedParameter(
        `${param}.type`,
        `${param} has the type "${tool.type}"; only "function" is supported.`,
      );
    }
    if (!tool.function) throw invalidValue(`${param}.function`, `${param} has no function.`);
    const outer = new Map(body.exact('tools', index) as JsonObject).set('type', 'function');
    const declaration = declareFunction(outer.get('function') as JsonObject, outer);
    return { name: tool.function.name, strict: tool.function.strict ?? false, declaration };
  });
}

function toolChoiceOf(given: ChatFields['tool_choice'], tools: Tool[]): ToolChoice {
  let choice: ToolChoice;
  if (given == null || typeof given === 'string') choice = { mode: given ?? 'auto' };
  else if (given.type === 'function') choice = { mode: 'required', only: [given.function.name] };
  else choice = { mode: given.allowed_tools.mode, only: given.allowed_tools.tools.map((tool) => tool.function.name) };

  const unknown = choice.only?.find((name) => !tools.some((tool) => tool.name === name));
  if (unknown) throw invalidValue('tool_choice', `tool_choice names "${unknown}", which is not among the tools.`);
  if (choice.mode === 'required' && (choice.only ?? tools).length === 0) {
    throw invalidValue('tool_choice', 'tool_choice requires a call, but there is no tool to call.');
  }
  return choice;
}

function responseFormatOf(format: ChatFields['response_format']): ResponseFormat | undefined {
  if (!format || format.type === 'text') return undefined;
  const schema = format.type === 'json_schema' ? format.json_schema.schema : undefined;
  return schema == null ? { type: 'json_object' } : { type: 'json_schema', schema };
}

function templateVariablesOf(fields: ChatFields, body: JsonBody): JsonObject {
  if (!fields.chat_template_kwargs) return new Map();
  const given = body.exact('chat_template_kwargs') as JsonObject;
  return new Map([...given].filter(([name, value]) => name !== 'return_reasoning' && value !== null));
}

export function conversationOf(fields: ChatFields, body: JsonBody): Conversation {
  refuseUnsupported(fields, body);
  const tools = toolsOf(fields, body);
  return {
    messages: messagesOf(fields.messages, body),
    tools,
    toolChoice: toolChoiceOf(fields.tool_choice, tools),
    parallelCalls: fields.parallel_tool_calls ?? true,
    responseFormat: responseFormatOf(fields.response_format),
    reasoningEffort: fields.reasoning_effort ?? undefined,
    returnReasoning: fields.chat_template_kwargs?.return_reasoning ?? true,
    templateVariables: templateVariablesOf(fields, body),
  };
}
