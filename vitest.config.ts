import { defineConfig } from 'vitest/config';

const FULL = 'test/**/*.full.test.ts';
/** These folders mostly test against a scripted worker, or none, and so keep only one core busy. */
const LIGHT =
  'test/{api,bench,checkpoint,cli,dialects,docs,grammar,http,library,messages,ollama,responses,settings,store,tools,turn}';

const CUDA = 'test/cuda/**/*.test.ts';
const slow = process.env.REKINDLE_FULL ? [] : [FULL];

/** These tests spawn a worker whose threads take every core. */
const serial = (name: string, groupOrder: number, include: string[], exclude: string[]) => ({
  extends: true as const,
  test: { name, include, exclude: [...exclude, ...slow], fileParallelism: false, sequence: { groupOrder } },
});

export default defineConfig({
  test: {
    globalSetup: 'test/support/fresh-bundle.ts',
    testTimeout: 120_000,
    hookTimeout: 600_000,
    projects: [
      { extends: true, test: { name: 'light', include: [`${LIGHT}/*.test.ts`], exclude: [FULL], maxWorkers: 2 } },
      serial('heavy', 1, ['test/**/*.test.ts'], [`${LIGHT}/!(*.full).test.ts`, CUDA]),
      serial('cuda', 2, [CUDA], []),
    ],
  },
});
