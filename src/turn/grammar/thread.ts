import {
  ConstraintError,
  type ConstraintRequest,
  type DialectSource,
  type Unenforced,
} from '../../dialects/contract.js';
import { pickDialect } from '../../dialects/index.js';
import { startStopwatch } from '../../time-limit.js';
import { serveJobs } from '../job-thread.js';

export interface WrittenGrammar {
  grammar: string;
  unenforced: Unenforced[];
  ms: number;
}

export type Written = WrittenGrammar | { refusal: string; param: string };

serveJobs<DialectSource, ConstraintRequest, Written>((source) => {
  const dialect = pickDialect(source);
  return {
    run(request) {
      try {
        const elapsedMs = startStopwatch();
        const unenforced: Unenforced[] = [];
        const grammar = dialect.grammar(request, (each) => unenforced.push(each));
        return { grammar, unenforced, ms: elapsedMs() };
      } catch (error) {
        if (error instanceof ConstraintError) return { refusal: error.message, param: error.param };
        throw error;
      }
    },
  };
});
