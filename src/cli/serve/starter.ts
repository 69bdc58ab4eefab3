/** Served when no model is named. Programs may name it in their requests, so it does not change. */
export const STARTER_MODEL = 'HuggingFaceTB/SmolLM2-360M-Instruct';

export const STARTER_NOTE: string =
  'This small model is only a starter. For a better one, name a .gguf file, a Hugging Face folder or a hub model: ' +
  'rekindle serve HuggingFaceTB/SmolLM2-1.7B-Instruct (in a checkout: npm start -- MODEL).';
