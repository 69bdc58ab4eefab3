/** Served when no model is named. Programs may name it in their requests, so it does not change. */
export const STARTER_MODEL = 'HuggingFaceTB/SmolLM2-360M-Instruct';

export const STARTER_NOTE: string =
  "This small model is only a starter, and an agent's first prompt can fill its context. For reasoning, tool calls " +
  'and a 64k context, run: rekindle serve HuggingFaceTB/SmolLM3-3B (in a checkout: npm start -- MODEL). ' +
  'MODEL can also be a .gguf file, a Hugging Face folder or another hub model.';
