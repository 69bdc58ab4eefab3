/** The child process of `refuseIfTooLarge`. It answers with the refusal, if there is one, and ends. */
import type { FitQuestion } from '../serve/fit-check.js';
import { DoesNotFit, Planner } from './planner.js';

const stop = new AbortController();
for (const event of ['disconnect', 'SIGINT', 'SIGTERM']) process.on(event, () => stop.abort());

process.once('message', async ({ name, flags }: FitQuestion) => {
  const planner = new Planner(flags, { describesCards: false, signal: stop.signal });
  const outcome = await planner.planFileOrHubName(name).catch((error: unknown) => error);
  planner.close();
  process.send?.(outcome instanceof DoesNotFit ? outcome.message : '', () => process.exit(0));
});
