/** Turns the flags for sampling and for the template's variables into the defaults of every turn. */

import { samplingOf, tokenLimitOf } from '../../api/openai/request.js';
import type { ModelEntry } from '../../library/entry.js';
import type { ServeSettings } from '../../settings/types.js';
import type { Conversation } from '../../turn/conversation.js';
import type { TurnDefaults } from '../../turn/defaults.js';
import { messageOf } from '../../turn/errors.js';
import { type JsonObject, readValidJson } from '../../turn/json.js';
import { fillSampling } from '../../turn/sampling.js';
import type { TurnService } from '../../turn/service.js';

/** Ollama turns a seed or a limit off with a negative number. */
function manifestDefaults({ params = {}, system }: Partial<ModelEntry>): Pick<TurnDefaults, 'sampling' | 'preset'> {
  const { temperature, top_p, top_k, min_p, repeat_penalty, frequency_penalty, presence_penalty, seed = -1 } = params;
  const sampling = samplingOf({
    temperature,
    top_p,
    top_k,
    min_p,
    repeat_penalty,
    frequency_penalty,
    presence_penalty,
  });
  return {
    sampling: { ...sampling, seed: seed < 0 ? undefined : BigInt(seed) },
    preset: { system, stop: params.stop?.filter(Boolean), maxTokens: tokenLimitOf(params.num_predict || undefined) },
  };
}

export function defaultsOf(flags: ServeSettings, entry: Partial<ModelEntry> = {}): TurnDefaults {
  const variables = readValidJson(flags.chatTemplateKwargs ?? '{}') as JsonObject;
  if (!flags.think && (variables.get('enable_thinking') ?? false) !== false) {
    throw new Error('--no-think contradicts the enable_thinking of --chat-template-kwargs');
  }
  const { sampling: stored, preset } = manifestDefaults(entry);
  const flagged = samplingOf({
    temperature: flags.temperature,
    top_p: flags.topP,
    top_k: flags.topK,
    min_p: flags.minP,
    repetition_penalty: flags.repetitionPenalty,
    frequency_penalty: flags.frequencyPenalty,
    presence_penalty: flags.presencePenalty,
  });
  return {
    sampling: fillSampling(flagged, stored),
    preset,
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
