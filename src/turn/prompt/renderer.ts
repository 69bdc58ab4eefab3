import type { Worker } from 'node:worker_threads';
import { invalidValue, limitExceeded } from '../errors.js';
import { bootThread, JobFailure, JobThread, Overrun } from '../job-thread.js';
import type { BuiltPrompt, PromptRequest, TemplateSetup } from './builder.js';
import type { TemplateFacts } from './thread.js';

const PROGRAM = 'turn/prompt/thread.js';

/** For a renderer's `start`. The thread loads while the template is not known yet. */
export const bootTemplateThread = (): Worker => bootThread(PROGRAM);

/** Builds prompts off the main thread, since a template is a program that may never end. */
export class PromptRenderer extends JobThread<PromptRequest, BuiltPrompt, TemplateFacts> {
  constructor(setup: TemplateSetup, timeoutMs: number) {
    super(PROGRAM, setup, { ms: timeoutMs, flag: '--template-timeout' });
  }

  async build(request: PromptRequest, signal: AbortSignal): Promise<BuiltPrompt> {
    try {
      return await this.run(request, signal);
    } catch (error) {
      if (error instanceof Overrun) throw limitExceeded('messages', `The chat template ${error.message}.`);
      if (!(error instanceof JobFailure)) throw error;
      throw invalidValue('messages', `The chat template failed on this request: ${error.message}`);
    }
  }
}
