import { afterAll, beforeAll, describe, it } from 'vitest';
import { realModel } from '../support/real-model.js';
import { type Server, serve } from '../support/server/serve.js';
import { agents } from '../support/server/tool-loops.js';
import { askForTheWeather } from './weather.js';

const model = await realModel('ibm-granite/granite-4.0-350m');

describe.skipIf(!model)('granite-4.0-350m', () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([model, '--max-context', '2048']);
  });
  afterAll(() => server.stop());

  it.each(Object.keys(agents))('calls a tool on %s, and answers in a warm turn', async (api) => {
    await askForTheWeather(server, api);
  });
});
