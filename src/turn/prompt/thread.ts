import type { DialectSource } from '../../dialects/contract.js';
import { serveJobs } from '../job-thread.js';
import { type BuiltPrompt, PromptBuilder, type PromptRequest, type TemplateSetup } from './builder.js';
import { rehearse } from './rehearsal.js';

export interface TemplateFacts {
  dialectSource: DialectSource;
  /** Lines for the start-up summary. */
  notes: string[];
}

serveJobs<TemplateSetup, PromptRequest, BuiltPrompt, TemplateFacts>((setup) => {
  const builder = new PromptBuilder(setup);
  const greeting = { dialectSource: builder.dialectSource, notes: rehearse(builder) };
  return { greeting, run: (request) => builder.build(request) };
});
