import { parentPort, workerData } from 'node:worker_threads';
import type { DialectSource } from '../../dialects/contract.js';
import { messageOf } from '../errors.js';
import { PromptBuilder, type PromptOrder, type TemplateSetup } from './builder.js';

export interface TemplateFacts {
  dialectSource: DialectSource;
  failure: string | undefined;
}

export type ThreadAnswer<T> = { value: T } | { error: string };

function answer<T>(compute: () => T): void {
  let message: ThreadAnswer<T>;
  try {
    message = { value: compute() };
  } catch (error) {
    message = { error: messageOf(error) };
  }
  parentPort?.postMessage(message);
}

answer((): TemplateFacts => {
  const builder = new PromptBuilder(workerData as TemplateSetup);
  parentPort?.on('message', (order: PromptOrder) => answer(() => builder.build(order)));
  return { dialectSource: builder.dialectSource, failure: builder.failure };
});
