import { ConstraintError, type ConstraintRequest, type DialectSource } from '../../dialects/contract.js';
import { pickDialect } from '../../dialects/index.js';
import { startStopwatch } from '../../time-limit.js';
import { serveJobs } from '../job-thread.js';

export type Written = { grammar: string; ms: number } | { refusal: string; param: string };

serveJobs<DialectSource, ConstraintRequest, Written>((source) => {
  const dialect = pickDialect(source);
  return {
    run(request) {
      try {
        const elapsedMs = startStopwatch();
        return { grammar: dialect.grammar(request), ms: elapsedMs() };
      } catch (error) {
        if (error instanceof ConstraintError) return { refusal: error.message, param: error.param };
        throw error;
      }
    },
  };
});
