import { workerData } from 'node:worker_threads';
import type { DialectSource } from '../../dialects/contract.js';
import { serveJobs } from '../job-thread.js';
import { type BuiltPrompt, PromptBuilder, type PromptOrder, type TemplateSetup } from './builder.js';

export interface TemplateFacts {
  dialectSource: DialectSource;
  failure: string | undefined;
}

serveJobs<PromptOrder, BuiltPrompt, TemplateFacts>(() => {
  const builder = new PromptBuilder(workerData as TemplateSetup);
  const { dialectSource, failure } = builder;
  return { greeting: { dialectSource, failure }, run: (order) => builder.build(order) };
});
