import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { CLIENTS, installedClients } from '../clients/setups.js';
import { peerFolder } from '../support/peer.js';
import { type Server, serve } from '../support/server/serve.js';
import { agents } from '../support/server/tool-loops.js';
import { askForTheWeather } from './weather.js';

const peer = peerFolder('the tests on SmolLM3-3B');
const installed = installedClients('pi on SmolLM3-3B');

describe.skipIf(!peer)('SmolLM3-3B at Q4_K_M', { timeout: 900_000 }, () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([join(peer, 'gguf', 'SmolLM3-3B-Q4_K_M.gguf'), '--model-id', 'local']);
  });
  afterAll(() => server.stop());

  it.each(Object.keys(agents))('reasons, calls a tool on %s, and answers in a warm turn', async (api) => {
    const [first] = await askForTheWeather(server, api);
    expect(first.reasoning).toMatch(/weather/i);
  });

  it.skipIf(!installed)('reads a file for pi, and says what is in it', async () => {
    const home = mkdtempSync(join(installed, 'home-'));
    onTestFinished(() => rmSync(home, { recursive: true, force: true }));
    const place = { installed, home, project: join(home, 'project'), url: server.url };
    mkdirSync(place.project);
    writeFileSync(join(place.project, 'note.txt'), 'The heron lands at noon.\n');
    const earlier = server.log('llm_turn_stats').length;

    const printed = await CLIENTS.pi.converse(place, ['Read the file note.txt and tell me what it says.']);
    const turns = server.log('llm_turn_stats').slice(earlier);
    console.table(turns, ['prompt_tokens', 'cached_tokens', 'completion_tokens', 'reuse_reason']);
    console.log(printed);
    expect(printed).toMatch(/heron lands at noon/i);
    expect(turns.length).toBeGreaterThan(1);
    for (const [index, { cached_tokens: reused }] of turns.slice(1).entries()) {
      expect(reused).toBeGreaterThanOrEqual(turns[index].prompt_tokens + turns[index].completion_tokens - 1);
    }
  });
});
