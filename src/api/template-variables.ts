/** `chat_template_kwargs`, which llama.cpp's server and vLLM take on every API that has a chat template. */
import { z } from 'zod';
import { type JsonObject, jsonObject } from '../turn/json.js';
import type { BodyFields } from './body.js';

export const templateKwargsSchema = z.looseObject({ return_reasoning: z.boolean().nullish() }).nullish();

/** They win over `thinks`, which is the API's own switch. */
export function templateVariablesOf(body: BodyFields, thinks?: boolean): JsonObject {
  const given = body.field('chat_template_kwargs') ? body.exact('chat_template_kwargs') : undefined;
  const kept = [...(given instanceof Map ? given : [])].filter(
    ([name, value]) => name !== 'return_reasoning' && value !== null,
  );
  return new Map([...jsonObject({ enable_thinking: thinks }), ...kept]);
}
