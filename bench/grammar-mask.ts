/**
 * Times grammar masks as the worker gets them: from the call, through the grammar thread, to the answer.
 *
 *   node dist/bench/grammar-mask.js VOCABULARY.gguf [PART OF A CASE'S NAME]
 *
 * Any GGUF file serves, also one that holds only a vocabulary, such as llama.cpp's models/ggml-vocab-gemma-4.gguf.
 */
import { cpus } from 'node:os';
import { readGgufHeader } from '../src/checkpoint/gguf/header.js';
import type { ConstraintRequest, DialectSource, ToolDeclaration } from '../src/dialects/contract.js';
import { pickDialect } from '../src/dialects/index.js';
import type { Grammars, GrammarVocabulary } from '../src/worker/grammar/contract.js';
import { createGrammars } from '../src/worker/grammar/index.js';
import type { TokenizerDefinition } from '../src/worker/tokenizer/definition.js';
import { Vocabulary } from '../src/worker/tokenizer/vocabulary.js';

const rounds = 10;
const controlType = 3;
/** Added to the vocabulary, so that every dialect can be timed with it. The first is the stop token. */
const controls = ['<|eot|>', '<|eom|>', '<|start|>', '<|message|>'];

function loadVocabulary(path: string): GrammarVocabulary {
  const { metadata } = readGgufHeader(path);
  const own = metadata.texts('tokenizer.ggml.tokens') ?? [];
  const types = metadata.numbers('tokenizer.ggml.token_type') ?? [];
  const spellings = [...own, ...controls];
  const isControl = (id: number): boolean => id >= own.length || types[id] === controlType;
  const definition = {
    added_tokens: spellings.flatMap((content, id) => (isControl(id) ? [{ id, content, special: true }] : [])),
    model: { byte_fallback: true },
    decoder: { type: metadata.text('tokenizer.ggml.model') === 'gpt2' ? 'ByteLevel' : 'ByteFallback' },
  };
  const table = new Vocabulary(definition as TokenizerDefinition, own, spellings.length);
  const ids = spellings.map((_spelling, id) => id);
  return { tokens: ids.map((id) => table.bytesOf(id)), controlTokens: ids.filter(isControl), stopTokens: [own.length] };
}

/** Takes the longest token that the mask allows at each step, as a stand-in for a model that writes this text. */
function writer({ tokens }: GrammarVocabulary) {
  const ids = new Map(tokens.map((bytes, id) => [Buffer.from(bytes).toString('latin1'), id]));
  return (rest: string, mask: Int32Array): number => {
    for (let length = Math.min(rest.length, 32); length > 0; length--) {
      const id = ids.get(rest.slice(0, length));
      if (id !== undefined && ((mask[id >> 5] ?? 0) >> (id & 31)) & 1) return id;
    }
    throw new Error(`the grammar does not allow ${JSON.stringify(rest.slice(0, 20))}`);
  };
}

const object = (properties: object): object => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});
const text = { type: 'string' };
const sentence = 'The night train leaves from the second platform, and the café is open until it has gone.';
const order = {
  guest: 'Ada Lovelace',
  room: 'attic',
  nights: 3,
  arrival: '2031-05-17',
  extras: [
    { item: 'breakfast', price: 12.5 },
    { item: 'late departure', price: 30 },
  ],
  note: sentence,
};
const orderSchema = object({
  guest: text,
  room: { enum: ['attic', 'garden', 'suite'] },
  nights: { type: 'integer', minimum: 1, maximum: 30 },
  arrival: { type: 'string', format: 'date' },
  extras: { type: 'array', items: object({ item: text, price: { type: 'number' } }) },
  note: text,
});
const book = { name: 'book', parameters: orderSchema, strict: true };
const otherTools = Array.from({ length: 49 }, (_none, tool) => ({
  name: `other_tool_${tool}`,
  parameters: object(Object.fromEntries([1, 2, 3, 4, 5].map((key) => [`option_${tool}_${key}`, text]))),
}));
const withOptionalKeys = (tool: ToolDeclaration): ToolDeclaration => ({
  ...tool,
  parameters: { ...(tool.parameters as object), required: [] },
});
const jsonGbnf = String.raw`
root ::= "{" space (member ("," space member)*)? "}" space
member ::= string ":" space value
value ::= root | string | [0-9]+ ("." [0-9]+)? space | "[" space (value ("," space value)*)? "]" space
string ::= "\"" character* "\"" space
character ::= [^"\\] | "\\" (["\\nt] | "u" [0-9a-f]{4})
space ::= | " " | "\n" [ \t]{0,20}`;
const atemParameters = Object.entries(order).map(
  ([key, value]) =>
    `<atem:parameter name="${key}">${typeof value === 'string' ? value : JSON.stringify(value)}</atem:parameter>\n`,
);
const hermesCall = `<tool_call>\n{"name": "book", "arguments": ${JSON.stringify(order)}}\n</tool_call>`;
const hermes = '</think> <tool_call> "arguments"';
const asFormat = (schema: object): Partial<ConstraintRequest> => ({ responseFormat: { type: 'json_schema', schema } });

const cases: Array<[name: string, template: string, request: Partial<ConstraintRequest>, output: string]> = [
  ['json_object', '', { responseFormat: { type: 'json_object' } }, JSON.stringify(order, null, 2)],
  ['json_schema', '', asFormat(orderSchema), JSON.stringify(order, null, 2)],
  [
    'think, then a forced Hermes call',
    hermes,
    { tools: [book], toolChoice: 'required' },
    `<think>\n${sentence}\n</think>\n\n${hermesCall}`,
  ],
  [
    'reasoning, then a strict ATEM call',
    '<atem:invoke',
    { tools: [book] },
    ` to=self<|message|>${sentence}<|eom|><|start|>assistant to=book<|message|><atem:function_calls>\n` +
      `<atem:invoke name="book">\n${atemParameters.join('')}</atem:invoke>\n</atem:function_calls>`,
  ],
  ['a forced call among 50 tools', hermes, { tools: [book, ...otherTools], toolChoice: 'required' }, hermesCall],
  [
    'a string with maxLength 200',
    '',
    asFormat(object({ note: { ...text, maxLength: 200 } })),
    JSON.stringify({ note: sentence }),
  ],
  [
    'a forced call among 50 tools with optional keys',
    hermes,
    { tools: [book, ...otherTools].map(withOptionalKeys), toolChoice: 'required' },
    hermesCall,
  ],
  [
    'JSON by a GBNF grammar',
    '',
    { responseFormat: { type: 'gbnf', grammar: jsonGbnf } },
    JSON.stringify(order, null, 2),
  ],
  ['a regular expression', '', { responseFormat: { type: 'regex', pattern: '[A-Z][^.]+\\.' } }, sentence],
];

async function timeMasks(grammars: Grammars, grammar: string, output: string): Promise<number[]> {
  const times: number[] = [];
  for (let round = 0; round < rounds; round++) {
    const matcher = await grammars.open(grammar);
    for (let rest = Buffer.from(output).toString('latin1'), accepted: number[] = []; rest !== ''; ) {
      const start = performance.now();
      const mask = await matcher.nextMask(accepted);
      times.push(performance.now() - start);
      const id = nextToken(rest, mask);
      rest = rest.slice(vocabulary.tokens[id]?.length);
      accepted = [id];
    }
    matcher.release();
  }
  return times.sort((a, b) => a - b);
}

async function timeOpening(grammars: Grammars, grammar: string): Promise<string> {
  const start = performance.now();
  (await grammars.open(grammar)).release();
  return `${((performance.now() - start) / 1000).toFixed(2)} s`;
}

const path = process.argv[2];
if (!path) {
  console.error('usage: node dist/bench/grammar-mask.js VOCABULARY.gguf');
  process.exit(2);
}
const vocabulary = loadVocabulary(path);
const nextToken = writer(vocabulary);
const grammars = createGrammars(() => vocabulary, { compileMs: 60_000 });
const source: Omit<DialectSource, 'template'> = {
  addedTokens: controls.map((text) => ({ text, control: true })),
  ignoresTools: false,
};
const trivial = JSON.stringify({ type: 'structural_tag', format: { type: 'const_string', value: 'a' } });
console.log(`${vocabulary.tokens.length} tokens, ${cpus()[0]?.model}, Node ${process.versions.node}`);
console.log(`Starting a grammar thread: ${await timeOpening(grammars, trivial)}\n`);
console.log('| Grammar | Compile | Masks | Median | 90th percentile | 99th percentile |\n|---|---|---|---|---|---|');
for (const [name, template, request, output] of cases.filter(([name]) => name.includes(process.argv[3] ?? ''))) {
  const defaults = { tools: [], toolChoice: 'auto', parallelToolCalls: true, preamble: '' } as const;
  const grammar = pickDialect({ ...source, template }).grammar({ ...defaults, ...request });
  const compile = await timeOpening(grammars, grammar);
  const times = await timeMasks(grammars, grammar, output);
  const quantiles = [0.5, 0.9, 0.99].map((share) => `${times[Math.floor(share * times.length)]?.toFixed(2)} ms`);
  console.log(`| ${[name, compile, times.length, ...quantiles].join(' | ')} |`);
}
await grammars.close();
