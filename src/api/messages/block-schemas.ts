/** The members of each type of content block. */
import { z } from 'zod';
import { contentSchema } from './schema.js';

const label = z.string().nullish().catch(null);

export const textBlock = z.object({ text: z.string() });
export const thinkingBlock = z.object({ thinking: z.string() });
export const referenceBlock = z.object({ tool_name: z.string() });
export const callBlock = z.object({ id: z.string(), name: z.string(), input: z.record(z.string(), z.unknown()) });
export const resultBlock = z.object({
  tool_use_id: z.string(),
  content: contentSchema.nullish(),
  is_error: z.boolean().nullish(),
  status: label,
});
export const sourcedBlock = z.object({
  source: z
    .object({
      type: z.string(),
      media_type: z.string().nullish(),
      data: z.string().nullish(),
      content: contentSchema.nullish(),
    })
    .nullish()
    .catch(null),
  title: label,
  context: label,
});

export const searchResultBlock = z.object({ source: label, title: label, content: contentSchema.nullish() });
export const compactionBlock = z.object({ content: label });
export const additionBlock = z.object({ tool: z.object({ type: label, name: label }) });
