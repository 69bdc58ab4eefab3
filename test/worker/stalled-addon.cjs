/** An addon whose engine never starts a request, and whose device fails when it sees the session "fatal". */
exports.loadEngine = async (_spec, _options, onEvents) => {
  const finish = (id, how) => ({
    ...{ kind: 'finish', id, finish: how, error: how === 'failed' ? 'the device is lost' : undefined },
    ...{ reuse: 'new', cachedTokens: 0, processedTokens: 0, matchedTokens: 0, queueMs: 0, prefillMs: 0, decodeMs: 0 },
  });
  const send = (...events) => setImmediate(onEvents, events);
  return {
    facts: () => ({ device: 'stalled', maxContext: 64, weightBytes: 0, kvBytes: 0, notes: [] }),
    submit({ id, session }) {
      if (session === 'fatal') send(finish(id, 'failed'), { kind: 'fatal', error: 'the device is lost' });
    },
    cancel: (id) => send(finish(id, 'cancelled')),
    stats: () => ({ running: 0, sessions: 0, totalPages: 0, freePages: 0, cachedPages: 0, steps: 0, preemptions: 0 }),
    close() {},
  };
};
