/** What the server's flags and the model put in place of the settings that a request leaves out. */
import type { SamplingDefaults } from '../../proto/generated/worker.js';
import type { Dialect } from '../dialects/contract.js';
import type { Conversation, Message } from './conversation.js';
import type { JsonObject } from './json.js';
import type { TurnRequest } from './request.js';
import { fillSampling, resolveSampling, type SamplingChoices } from './sampling.js';

export interface TurnDefaults {
  /** These win over the model's. */
  sampling: SamplingChoices;
  /** A ceiling on every generation. */
  maxTokens?: number;
  templateVariables: JsonObject;
  /** False with `--no-think`. */
  think: boolean;
  /** What the model's store gives a request that has none of its own. */
  preset?: { system?: string; stop?: string[]; maxTokens?: number };
}

export type SamplingInForce = Required<Omit<SamplingChoices, 'seed' | 'logitBias' | 'repetitionWindow'>>;

/** The model's defaults arrive as 32-bit floats, in which 0.6 is 0.6000000238418579. */
const tidy = (value: number): number => Number(value.toPrecision(7));

/** What a request gets if it sets nothing. */
export function samplingInForce(
  { sampling }: Pick<TurnDefaults, 'sampling'>,
  model: SamplingDefaults | undefined,
): SamplingInForce {
  const { seed: _seed, logitBias: _logitBias, ...values } = resolveSampling(sampling, model, 0);
  const { temperature, topP, minP, repetitionPenalty } = values;
  return {
    ...values,
    temperature: tidy(temperature),
    topP: tidy(topP),
    minP: tidy(minP),
    repetitionPenalty: tidy(repetitionPenalty),
  };
}

export function withDefaults(request: TurnRequest, { sampling, maxTokens, preset }: TurnDefaults): TurnRequest {
  const asked = request.maxTokens ?? preset?.maxTokens;
  return {
    ...request,
    sampling: fillSampling(request.sampling, sampling),
    stop: request.stop.length > 0 ? request.stop : (preset?.stop ?? []),
    maxTokens: maxTokens === undefined ? asked : Math.min(asked ?? maxTokens, maxTokens),
  };
}

function withSystem(messages: Message[], content: string | undefined): Message[] {
  return !content || messages[0]?.role === 'system' ? messages : [{ role: 'system', content }, ...messages];
}

/** A conversation's variables win over its effort, so a default is left out if the effort sets the same variable. */
export function withDefaultVariables(
  conversation: Conversation,
  { templateVariables, preset }: TurnDefaults,
  dialect: Dialect,
): Conversation {
  const effort = conversation.reasoningEffort === 'max' ? 'xhigh' : conversation.reasoningEffort;
  const setByEffort = effort ? Object.keys(dialect.effortVariables(effort)) : [];
  const kept = [...templateVariables].filter(([name]) => !setByEffort.includes(name));
  return {
    ...conversation,
    messages: withSystem(conversation.messages, preset?.system),
    templateVariables: new Map([...kept, ...conversation.templateVariables]),
  };
}
