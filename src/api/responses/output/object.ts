import type { Unenforced } from '../../../dialects/contract.js';
import { samplingInForce } from '../../../turn/defaults.js';
import type { TurnService } from '../../../turn/service.js';
import type { Timings, TokenCounts } from '../../../turn/stats.js';
import { newId, nowInSeconds } from '../../ids.js';
import type { Item } from '../items/schema.js';
import type { GivenTool, ResponseFields } from '../request/schema.js';

export type Status = 'queued' | 'in_progress' | 'completed' | 'incomplete' | 'failed' | 'cancelled';

export interface Usage {
  input_tokens: number;
  input_tokens_details: { cached_tokens: number; cache_write_tokens: number };
  output_tokens: number;
  output_tokens_details: { reasoning_tokens: number };
  total_tokens: number;
}

/** The members that the server reads or changes. The rest echo the request. */
export interface ResponseObject {
  id: string;
  created_at: number;
  completed_at: number | null;
  status: Status;
  error: { code: string; message: string } | null;
  incomplete_details: { reason: 'max_output_tokens' } | null;
  output: Item[];
  usage: Usage | null;
  /** Of the first pass. */
  timings?: Timings;
  /** Of the first pass that left anything out. */
  unenforced?: Unenforced[];
  previous_response_id: string | null;
  conversation?: { id: string };
  store: boolean;
  background: boolean;
}

/** A URL can carry a secret in its user part and its query. */
function bareUrl(text: unknown): string | undefined {
  const url = typeof text === 'string' && URL.canParse(text) ? new URL(text) : undefined;
  return url && url.origin + url.pathname;
}

function echoTool({ authorization: _token, headers: _headers, ...tool }: GivenTool): object {
  if (tool.type === 'function') {
    return {
      ...tool,
      description: tool.description ?? null,
      parameters: tool.parameters ?? null,
      strict: tool.strict ?? null,
    };
  }
  const members = Array.isArray(tool.tools) ? tool.tools.map((member) => echoTool({ ...member })) : undefined;
  return { ...tool, server_url: bareUrl(tool.server_url), tools: members };
}

/** A response that failed before it had a model has no `service`. */
export function newResponse(service: TurnService | undefined, fields: ResponseFields): ResponseObject {
  const { reasoning, conversation } = fields;
  const defaults = samplingInForce(service?.defaults ?? { sampling: {} }, service?.facts.samplingDefaults);
  const echo = {
    model: service?.modelId ?? '',
    instructions: fields.instructions ?? null,
    tools: (fields.tools ?? []).map(echoTool),
    tool_choice: fields.tool_choice ?? 'auto',
    parallel_tool_calls: fields.parallel_tool_calls ?? true,
    max_tool_calls: fields.max_tool_calls ?? null,
    max_output_tokens: fields.max_output_tokens ?? null,
    truncation: fields.truncation ?? 'disabled',
    text: { format: fields.text?.format ?? { type: 'text' }, verbosity: fields.text?.verbosity ?? undefined },
    reasoning: reasoning ? { effort: reasoning.effort ?? null, summary: reasoning.summary ?? null } : null,
    temperature: fields.temperature ?? defaults.temperature,
    top_p: fields.top_p ?? defaults.topP,
    presence_penalty: fields.presence_penalty ?? defaults.presencePenalty,
    frequency_penalty: fields.frequency_penalty ?? defaults.frequencyPenalty,
    top_logprobs: fields.top_logprobs ?? 0,
    service_tier: fields.service_tier ?? 'default',
    metadata: fields.metadata ?? {},
    user: fields.user ?? undefined,
    safety_identifier: fields.safety_identifier ?? null,
    prompt_cache_key: fields.prompt_cache_key ?? null,
  };
  return {
    ...{ id: newId('resp'), object: 'response' },
    created_at: nowInSeconds(),
    completed_at: null,
    status: fields.background ? 'queued' : 'in_progress',
    error: null,
    incomplete_details: null,
    output: [],
    usage: null,
    previous_response_id: fields.previous_response_id ?? null,
    conversation: typeof conversation === 'string' ? { id: conversation } : (conversation ?? undefined),
    store: fields.store ?? true,
    background: fields.background ?? false,
    ...echo,
  };
}

export function usageOf(passes: TokenCounts[]): Usage {
  const sum = (count: keyof TokenCounts): number => passes.reduce((total, pass) => total + pass[count], 0);
  return {
    input_tokens: sum('promptTokens'),
    input_tokens_details: { cached_tokens: sum('cachedTokens'), cache_write_tokens: 0 },
    output_tokens: sum('completionTokens'),
    output_tokens_details: { reasoning_tokens: sum('reasoningTokens') },
    total_tokens: sum('promptTokens') + sum('completionTokens'),
  };
}
