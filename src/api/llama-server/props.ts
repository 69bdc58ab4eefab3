import { readPackage } from '../../paths.js';
import { samplingInForce } from '../../turn/defaults.js';
import type { TurnService } from '../../turn/service.js';
import type { Call, Reply, Route } from '../route.js';

/** The requests in one step of the engine. */
const SLOTS = 64;

function paramsOf({ facts, defaults }: TurnService): Record<string, number> {
  const sampling = samplingInForce(defaults, facts.samplingDefaults);
  return {
    n_predict: defaults.maxTokens ?? -1,
    temperature: sampling.temperature,
    top_k: sampling.topK,
    top_p: sampling.topP,
    min_p: sampling.minP,
    repeat_penalty: sampling.repetitionPenalty,
    presence_penalty: sampling.presencePenalty,
    frequency_penalty: sampling.frequencyPenalty,
  };
}

/** It loads no model, since any web page can send a GET with no `Origin`, as for an image. */
async function handle({ library, query }: Call): Promise<Reply> {
  const { name, path, template, context, capabilities } = await library.find(query('model'));
  const service = library.loaded.find(({ entry }) => entry.name === name && entry.path === path)?.service;
  const facts = service?.facts;
  return {
    json: {
      default_generation_settings: { n_ctx: context, params: service ? paramsOf(service) : {} },
      n_ctx_train: facts?.trainedContext || undefined,
      total_slots: facts?.states?.running ?? SLOTS,
      model_alias: name,
      model_path: path,
      chat_template: template ?? '',
      bos_token: facts?.bosToken,
      eos_token: facts?.eosToken,
      modalities: { vision: capabilities.includes('vision'), audio: false, video: false },
      is_sleeping: service === undefined,
      build_info: `rekindle ${readPackage().version}`,
    },
  };
}

export const propsRoute: Route = { method: 'GET', path: '/props', handle };
