import { HubError } from '../../src/checkpoint/hub/error.js';
import { progressPrinter, resolveModel } from '../../src/checkpoint/resolve.js';

/**
 * The local path of a real model, downloaded on first use. It is undefined, after a warning, when the hub is out of
 * reach or refuses. With `CI` set that is an error.
 */
export async function realModel(
  name = 'HuggingFaceTB/SmolLM2-135M-Instruct',
  resolve = resolveModel,
): Promise<string | undefined> {
  // Outside CI, a machine without a network should skip at once, and not after a minute for each file.
  const env = process.env.CI ? process.env : { REKINDLE_RETRY_SECONDS: '1', ...process.env };
  try {
    return (await resolve(name, { env, onProgress: progressPrinter() })).path;
  } catch (error) {
    if (process.env.CI || !((error as Error).cause instanceof HubError)) throw error;
    process.stderr.write(`\nSKIPPING the tests that need ${name}: ${(error as Error).message}\n\n`);
    return undefined;
  }
}
