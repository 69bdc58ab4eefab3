import type { Logger } from 'pino';
import type { Conversation, ReasoningEffort, Tool, ToolChoice } from '../../turn/conversation.js';
import { invalidValue } from '../../turn/errors.js';
import { jsonObject, writeJson } from '../../turn/json.js';
import { declareFunction } from '../../turn/tools.js';
import type { JsonBody } from '../body.js';
import { formatOf } from '../formats.js';
import { describeTool } from '../openai/custom-tools.js';
import { ONE_REPLY } from '../openai/foreign-fields.js';
import { withReplyStart } from '../reply-start.js';
import { templateVariablesOf } from '../template-variables.js';
import { ONLY_EMPTY, refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { BlockReader } from './blocks.js';
import type { PromptFields } from './schema.js';

const UNSUPPORTED: UnsupportedFields = {
  ...ONE_REPLY,
  mcp_servers: { advice: 'MCP tools run on /v1/responses.' },
  container: ONLY_EMPTY,
  compaction: ONLY_EMPTY,
  output_config: {
    isNeutral: (value) => (value as { task_budget?: unknown }).task_budget == null,
    advice: 'Leave out its task_budget.',
  },
  thread: { advice: 'Send the whole history.' },
};

function toolsOf(fields: PromptFields, body: JsonBody, log: Logger): Tool[] {
  const leftOut: string[] = [];
  const tools = (fields.tools ?? []).flatMap((tool, at): Tool[] => {
    const { type, name, input_examples: examples } = tool;
    if (type != null && type !== 'custom') {
      leftOut.push(type);
      return [];
    }
    if (!name) throw invalidValue(`tools[${at}].name`, `tools[${at}] has no name.`);
    const parameters = body.exact('tools', at, 'input_schema');
    const shown = examples?.length
      ? `Example inputs: ${writeJson(body.exact('tools', at, 'input_examples') ?? null)}`
      : '';
    const description = describeTool([tool.description, shown]);
    const declaration = declareFunction(jsonObject({ name, description, parameters }));
    return [{ name, declaration, strict: tool.strict ?? false, hidden: tool.defer_loading ?? false }];
  });
  if (leftOut.length > 0) log.info({ types: leftOut }, 'tools_left_out');
  return tools;
}

function toolChoiceOf(given: PromptFields['tool_choice'], tools: Tool[]): ToolChoice {
  if (given?.type === 'tool') {
    if (tools.some((tool) => tool.name === given.name)) return { mode: 'required', only: [given.name] };
    throw invalidValue(
      'tool_choice',
      `tool_choice names "${given.name}", which is not among the tools that can be called.`,
    );
  }
  if (given?.type !== 'any') return { mode: given?.type ?? 'auto' };
  if (tools.length > 0) return { mode: 'required' };
  throw invalidValue('tool_choice', 'tool_choice requires a call, but there is no tool to call.');
}

/** The last system message that sets one wins over the request's. */
function effortOf({ messages, output_config: config }: PromptFields): ReasoningEffort | null | undefined {
  const set = messages.map((message) => (message.role === 'system' ? message.output_config?.effort : undefined));
  return set.findLast(Boolean) ?? config?.effort;
}

export function conversationOf(fields: PromptFields, body: JsonBody, log: Logger): Conversation {
  refuseUnsupported(body, UNSUPPORTED);
  const tools = toolsOf(fields, body, log);
  const thinks = (fields.thinking?.type ?? 'disabled') !== 'disabled';
  const conversation: Conversation = {
    messages: new BlockReader(body, tools).messagesOf(fields),
    tools,
    toolChoice: toolChoiceOf(fields.tool_choice, tools),
    parallelCalls: !fields.tool_choice?.disable_parallel_tool_use,
    responseFormat: formatOf(body, ['output_config', 'format'], ['output_format']),
    reasoningEffort: effortOf(fields) ?? (thinks ? undefined : 'none'),
    returnReasoning: fields.chat_template_kwargs?.return_reasoning ?? thinks,
    templateVariables: templateVariablesOf(body, thinks),
  };
  const last = conversation.messages.at(-1);
  const isOpen = last?.role === 'assistant' && last.calls.length === 0;
  return isOpen ? withReplyStart(conversation, last, 'messages') : conversation;
}
