import type { ChatProfile } from '../family.js';

export const chatMl: ChatProfile = { marker: '<|im_end|>', stopTokens: ['<|im_end|>', '<|endoftext|>'] };

export const llama3Chat: ChatProfile = {
  marker: '<|eot_id|>',
  stopTokens: ['<|eot_id|>', '<|eom_id|>', '<|end_of_text|>'],
};
