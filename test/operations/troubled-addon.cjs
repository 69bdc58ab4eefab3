/** An addon that has the trouble that `LOAD` names while it loads, and then the one that a request's session names. */
const SLOW_MS = 1200;

const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);

exports.loadEngine = async (_spec, _options, onEvents) => {
  const load = process.env.LOAD;
  if (load === 'blocked') {
    process.title = 'blocked-worker';
    block();
  }
  if (load === 'stuck') await new Promise(() => {});
  if (load === 'slow') for (const end = Date.now() + SLOW_MS; Date.now() < end; );
  let [running, heartbeats] = [0, 0];
  return {
    facts: () => ({ device: 'troubled', maxContext: 64, weightBytes: 0, kvBytes: 0, notes: [] }),
    submit({ id, session }) {
      running++;
      if (session === 'blocked') block();
      if (session !== 'slow') return;
      const beating = setInterval(() => heartbeats++, 20);
      setTimeout(() => {
        clearInterval(beating);
        running--;
        const counts = { cachedTokens: 0, matchedTokens: 0, processedTokens: 0 };
        const times = { queueMs: 0, prefillMs: 0, decodeMs: 0 };
        onEvents([{ kind: 'finish', id, finish: 'length', reuse: 'new', ...counts, ...times }]);
      }, SLOW_MS);
    },
    cancel() {},
    stats: () => ({ running, heartbeats }),
    close() {},
  };
};
