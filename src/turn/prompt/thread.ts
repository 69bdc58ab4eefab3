import type { DialectSource } from '../../dialects/contract.js';
import { serveJobs } from '../job-thread.js';
import { type BuiltPrompt, PromptBuilder, type PromptOrder, type TemplateSetup } from './builder.js';

export interface TemplateFacts {
  dialectSource: DialectSource;
  failure: string | undefined;
}

serveJobs<TemplateSetup, PromptOrder, BuiltPrompt, TemplateFacts>((setup) => {
  const builder = new PromptBuilder(setup);
  const { dialectSource, failure } = builder;
  return { greeting: { dialectSource, failure }, run: (order) => builder.build(order) };
});
