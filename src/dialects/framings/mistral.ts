/** Mistral's models reason between `[THINK]` and `[/THINK]`. */
import type { Framing } from '../parts.js';
import { taggedReasoning } from './think.js';

export function mistralFraming(template: string): Framing {
  // A template without thinking blocks throws on one, or takes it for the text of the reply.
  const takesBlocks = /['"]thinking['"]/.test(template);
  return {
    name: '[THINK] tags',
    ...taggedReasoning({ open: '[THINK]', close: '[/THINK]', padded: false }),
    // Mistral Small 4's template throws on any other level.
    effortVariables: (effort) => ({ reasoning_effort: effort === 'none' ? 'none' : 'high' }),
    ...(takesBlocks && {
      reasoningFields: ({ reasoning, content }) => ({
        content: [
          { type: 'thinking', thinking: reasoning },
          { type: 'text', text: content },
        ],
      }),
    }),
  };
}
