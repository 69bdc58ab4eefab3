/** Turns the flags for sampling and for the template's variables into the defaults of every turn. */
import { samplingOf } from '../../api/openai/request.js';
import type { ServeSettings } from '../../settings/types.js';
import type { Conversation } from '../../turn/conversation.js';
import type { TurnDefaults } from '../../turn/defaults.js';
import { messageOf } from '../../turn/errors.js';
import { type JsonObject, readValidJson } from '../../turn/json.js';
import type { TurnService } from '../../turn/service.js';

export function defaultsOf(flags: ServeSettings): TurnDefaults {
  const variables = readValidJson(flags.chatTemplateKwargs ?? '{}') as JsonObject;
  if (!flags.think && (variables.get('enable_thinking') ?? false) !== false) {
    throw new Error('--no-think contradicts the enable_thinking of --chat-template-kwargs');
  }
  return {
    sampling: samplingOf({
      temperature: flags.temperature,
      top_p: flags.topP,
      top_k: flags.topK,
      min_p: flags.minP,
      repetition_penalty: flags.repetitionPenalty,
      frequency_penalty: flags.frequencyPenalty,
      presence_penalty: flags.presencePenalty,
    }),
    maxTokens: flags.maxTokens,
    think: flags.think,
    templateVariables: new Map([...variables].filter(([, value]) => value !== null)),
  };
}

/** A value that the template refuses would fail every request, so the summary says so. */
export async function notesOnVariables({ chat, defaults }: TurnService, signal: AbortSignal): Promise<string[]> {
  const { templateVariables } = defaults;
  if (templateVariables.size === 0) return [];
  if (!chat) return ['--chat-template-kwargs has no effect without a chat template.'];
  const conversation: Conversation = {
    messages: [{ role: 'user', content: 'Hello' }],
    tools: [],
    toolChoice: { mode: 'auto' },
    parallelCalls: true,
    returnReasoning: true,
    templateVariables,
  };
  return chat.renderer.build({ conversation, date: Date.now(), splices: new Map() }, signal).then(
    () => [],
    (error) => [`The chat template fails with --chat-template-kwargs: ${messageOf(error)}`],
  );
}
