import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    alias: [{ find: /^.*\/load-module\.js$/, replacement: `${import.meta.dirname}/test/support/load-module.ts` }],
    include: ['test/**/*.test.ts'],
    exclude: process.env.REKINDLE_FULL ? [] : ['test/**/*.full.test.ts'],
    // Many tests spawn a worker whose threads take every core.
    fileParallelism: false,
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
