import { z } from 'zod';
import type { Call, Reply, Route } from '../route.js';
import { refuseUnsupported, type UnsupportedFields } from '../unsupported.js';
import { askWorker } from '../worker-calls.js';
import { cutOf, encoderOf, MOST_TEXTS, truncationFields } from './encoders.js';

const USE_TRUNCATION = { advice: 'Use truncate_prompt_tokens.' };
const UNSUPPORTED: UnsupportedFields = {
  max_tokens_per_doc: USE_TRUNCATION,
  max_chunks_per_doc: USE_TRUNCATION,
  rank_fields: { advice: 'Send each document as one text.' },
  instruction: { advice: 'Put it in the query.' },
  raw_scores: { advice: 'Scores go from 0 to 1.' },
};

const document = z.union([z.string(), z.strictObject({ text: z.string() })], 'Expected a text, or { "text": … }');

export const rerankSchema = z.object({
  model: z.string().nullish(),
  query: z.string().min(1),
  documents: z.array(document).min(1).max(MOST_TEXTS),
  top_n: z.int().min(0).nullish().describe('0 is all'),
  return_documents: z.boolean().nullish(),
  ...truncationFields,
});

async function handle(call: Call): Promise<Reply> {
  const body = await call.body();
  const fields = body.parse(rerankSchema);
  refuseUnsupported(body, UNSUPPORTED);
  const { name, supervisor } = encoderOf(call, 'rerank', fields.model);
  const documents = fields.documents.map((each) => (typeof each === 'string' ? each : each.text));
  const request = { query: fields.query, documents, truncateTo: cutOf(fields, body) };
  const { scores, tokens } = await askWorker(call.signal, 'documents', () =>
    supervisor.link.rerank(request, call.signal),
  );
  const results = scores
    .map((score, index) => ({
      index,
      relevance_score: score,
      document: fields.return_documents ? { text: documents[index] } : undefined,
    }))
    .sort((a, b) => b.relevance_score - a.relevance_score)
    .slice(0, fields.top_n || undefined);
  return { json: { object: 'list', model: name, results, usage: { prompt_tokens: tokens, total_tokens: tokens } } };
}

export const rerankRoute: Route = { method: 'POST', path: '/v1/rerank', handle };
