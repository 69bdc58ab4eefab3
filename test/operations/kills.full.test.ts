import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { seeded } from '../../bench/soak/jobs.js';
import { Load, SOAK_MODEL } from '../../bench/soak/load.js';
import { eventually } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { commandOf, descendantsOf, health, idleAndWhole, serveForTest } from './support.js';

const KILLS = 50;
const isWorker = (pid: number) => commandOf(pid).includes('main.cjs worker');

it('leaves no request hanging and no wrong reply when the worker is killed 50 times', {
  timeout: 600_000,
}, async () => {
  const flags = ['--threads', '1', '--kv-memory', '512KiB', '--max-restart-delay', '0.05'];
  const server = await serveForTest([tinyModel(SOAK_MODEL), ...flags]);
  const load = new Load(server.url);
  const { tally } = load;
  await load.learn(45);
  const draw = seeded(10);
  let isKilling = true;
  const running = load.run(8, () => isKilling);
  const isReady = () => eventually(async () => expect(await health(server)).toBe(200));
  try {
    for (let kill = 0; kill < KILLS; kill++) {
      await eventually(() => expect(server.log('worker_down')).toHaveLength(kill));
      // One in five is struck while it starts, or just after.
      const isEarly = draw(5) === 0;
      const pid = await eventually(() => descendantsOf(server.child.pid).find(isWorker) ?? Promise.reject());
      if (!isEarly) await isReady();
      await sleep(draw(isEarly ? 300 : 900));
      process.kill(pid, 'SIGKILL');
    }
    const { answered } = tally;
    await eventually(() => expect(tally.answered).toBeGreaterThan(answered + 50));
  } finally {
    isKilling = false;
    await running;
  }

  expect(tally.faults.slice(0, 5)).toEqual([]);
  console.info(`${KILLS} kills: ${JSON.stringify(tally)}`);
  expect(tally).toMatchObject({ sent: tally.answered + tally.cancelled + tally.unavailable });
  expect(tally.compared).toBeGreaterThan(KILLS);
  expect(tally.unavailable).toBeGreaterThan(KILLS);
  expect(server.log('worker_down')).toHaveLength(KILLS);
  expect(server.log('request_failed')).toEqual([]);
  await idleAndWhole(server);
  // The last worker and its tether.
  expect(descendantsOf(server.child.pid).map(commandOf)).toHaveLength(2);
});
