/**
 * The field types of the real Pydantic and zod, as formats without `strict`. Each gets a 200, and each finished sample
 * passes the library's own validation, unless the reply says that a keyword was left out, or the schema lacks the rule.
 */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { z } from 'zod';
import { packageRoot } from '../../src/paths.js';
import { peerFolder } from '../support/peer.js';
import { type Server, serve } from '../support/server/serve.js';
import { tinyChatTemplate, tinyModel } from '../support/tiny-model.js';
import { complaints as schemaComplaints } from './support.js';
import { zodFields } from './zod-fields.js';

type Sample = [name: string, json: string];

interface Library {
  /** As JSON text, by the field type's name. */
  schemas(): Record<string, string>;
  complaints(samples: Sample[]): Array<string | null>;
  /** The keywords that are reported, by type. Pinned, so that a report cannot come to excuse more. */
  leftOut: Record<string, string>;
  /** The reported types whose samples can fail. The others must pass although they are reported. */
  excused: string[];
  /** Types that check more than their schema says, which no server can know. Their samples must fit the schema. */
  beyondSchema: string[];
}

const python = process.env.REKINDLE_PYDANTIC;
if (!python) process.stderr.write("\nSKIPPING Pydantic's field types: REKINDLE_PYDANTIC is not set\n\n");

function runPydantic(command: string, input = '') {
  const script = join(packageRoot, 'test/oracles/pydantic_fields.py');
  return JSON.parse(execFileSync(python, [script, command], { input, encoding: 'utf8' }));
}

const all = (keywords: string, names: string) => Object.fromEntries(names.split(' ').map((name) => [name, keywords]));
const checkedFormats = 'Fraction FilePath Pattern PostgresDsn NameEmail IPv4Network IPvAnyAddress Base64Str';
const zodModel = (name: string) => z.object({ x: zodFields[name] });

const libraries: Record<string, Library | undefined> = {
  zod: {
    schemas: () =>
      Object.fromEntries(Object.keys(zodFields).map((name) => [name, JSON.stringify(z.toJSONSchema(zodModel(name)))])),
    complaints: (samples) =>
      samples.map(([name, json]) => zodModel(name).safeParse(JSON.parse(json)).error?.issues[0].message ?? null),
    leftOut: {
      ...all('format', 'string.startsWith string.endsWith string.includes string.lowercase nanoid cuid2 ulid emoji'),
      ...all('format', 'hex sha256 jwt e164 cidrv4 cidrv6 mac'),
      ...all('contentEncoding format', 'base64 base64url'),
      'email.max': 'maxLength',
      hostname: 'pattern',
      xor: 'oneOf',
    },
    excused: ['email.max', 'jwt', 'xor'],
    beyondSchema: [],
  },
  Pydantic: python
    ? {
        schemas: () => runPydantic('schemas'),
        complaints: (samples) => runPydantic('validate', JSON.stringify(samples)),
        leftOut: {
          ...all('format', 'bytes Path SecretStr'),
          ...all('format', checkedFormats),
          ...all('uniqueItems', 'set frozenset'),
          HttpUrl: 'maxLength',
          Json: 'contentMediaType',
        },
        excused: [...checkedFormats.split(' '), 'Json'],
        // `Decimal` has the schema of `float | str`. `EmailStr` limits the lengths of an address's parts.
        beyondSchema: ['Decimal', 'Decimal(ge)', 'Decimal(digits)', 'complex', 'ByteSize', 'EmailStr'],
      }
    : undefined,
};

const peer = peerFolder('field types with SmolLM2');
/** A byte's id is its value. Random weights would rarely end a string or a list by themselves. */
const towardsEnds = { 34: 3, 44: 1, 93: 1, 125: 1 };
const models = [
  {
    name: 'random weights',
    path: tinyModel({ chatTemplate: tinyChatTemplate.replace('assistant\\n', '$&<think></think>') }),
    settings: { n: 8, max_tokens: 250, temperature: 2, top_p: 1, logit_bias: towardsEnds },
    fewestFinished: 0.95,
  },
  {
    name: 'SmolLM2-135M',
    path: peer && join(peer, 'gguf', 'SmolLM2-135M-Instruct-Q8_0.gguf'),
    settings: { n: 1, max_tokens: 64 },
    fewestFinished: 0.75,
  },
];

describe.each(models)('with $name', ({ path, settings, fewestFinished }) => {
  let server: Server;
  beforeAll(async () => {
    if (path) server = await serve([path, '--threads', '1', '--grammar-timeout', '60']);
  });
  afterAll(() => server?.stop());

  async function sample(name: string, schema: string) {
    const messages = [{ role: 'user', content: `Write JSON whose "x" is a short example of ${name}.` }];
    const format = `"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": ${schema}}}`;
    const body = `{${format}, ${JSON.stringify({ messages, seed: 1, ...settings }).slice(1)}`;
    const response = await server.post('/v1/chat/completions', body);
    const reply = await response.json();
    expect(response.status, `${name}: ${reply.error?.message}`).toBe(200);
    const finished = reply.choices.filter((choice) => choice.finish_reason === 'stop');
    return {
      samples: finished.map((choice): Sample => [name, choice.message.content]),
      keywords: (reply.unenforced ?? []).map(({ keyword }) => keyword).join(' '),
    };
  }

  for (const [title, library] of Object.entries(libraries)) {
    test.skipIf(!path || !library)(title, { timeout: 900_000 }, async () => {
      const byName = library.schemas();
      const schemas = Object.entries(byName);
      expect(schemas.length).toBeGreaterThanOrEqual(50);
      const samples: Sample[] = [];
      const leftOut: Record<string, string> = {};
      for (const [name, schema] of schemas) {
        const result = await sample(name, schema);
        samples.push(...result.samples);
        if (result.keywords) leftOut[name] = result.keywords;
      }
      const complaints = library.complaints(samples);
      const invalid = samples.flatMap(([name, json], at) =>
        complaints[at] ? [{ name, json, complaint: complaints[at] }] : [],
      );
      const finished = new Set(samples.map(([name]) => name));
      const counts = `${schemas.length} types, ${finished.size} with a finished sample, ${Object.keys(leftOut).length} reported`;
      process.stderr.write(`${title}: ${counts}; ${samples.length} samples, ${invalid.length} invalid\n`);
      process.stderr.write(
        `Types with an invalid sample: ${[...new Set(invalid.map(({ name }) => name))].join(', ')}\n`,
      );

      const unexcused = invalid.filter(({ name }) => !library.excused.includes(name));
      expect(unexcused.filter(({ name }) => !library.beyondSchema.includes(name))).toEqual([]);
      for (const { name, json } of unexcused) {
        expect(schemaComplaints(JSON.parse(byName[name]), json), name).toBeUndefined();
      }
      expect(leftOut).toEqual(library.leftOut);
      expect(finished.size).toBeGreaterThanOrEqual(fewestFinished * schemas.length);
    });
  }
});
