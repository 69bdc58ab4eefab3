import { readPackage } from '../../paths.js';
import { samplingInForce } from '../../turn/defaults.js';
import type { Call, Reply, Route } from '../route.js';

/** The requests in one step of the engine. */
const SLOTS = 64;

async function handle(call: Call): Promise<Reply> {
  const { facts, defaults, modelId } = await call.lease(call.query('model'));
  const { path, template } = await call.library.find(modelId);
  const sampling = samplingInForce(defaults, facts.samplingDefaults);
  const params = {
    n_predict: defaults.maxTokens ?? -1,
    temperature: sampling.temperature,
    top_k: sampling.topK,
    top_p: sampling.topP,
    min_p: sampling.minP,
    repeat_penalty: sampling.repetitionPenalty,
    presence_penalty: sampling.presencePenalty,
    frequency_penalty: sampling.frequencyPenalty,
  };
  return {
    json: {
      default_generation_settings: { n_ctx: facts.maxContext, params },
      total_slots: facts.states?.running ?? SLOTS,
      model_alias: modelId,
      model_path: path,
      chat_template: template ?? '',
      bos_token: facts.bosToken,
      eos_token: facts.eosToken,
      modalities: { vision: facts.vision !== undefined, audio: false, video: false },
      build_info: `rekindle ${readPackage().version}`,
    },
  };
}

export const propsRoute: Route = { method: 'GET', path: '/props', handle };
