import { expect, it } from 'vitest';
import { Sessions } from '../../src/turn/sessions/sessions.js';

it('serves a lock first come, lets a waiter leave, and removes a lock that nobody wants', async () => {
  const sessions = new Sessions(1);
  const served: string[] = [];
  const leave = new AbortController();
  const visit = async (name: string, signal?: AbortSignal) => {
    const release = await sessions.lock('id', signal);
    served.push(name);
    release();
    release();
  };
  const release = await sessions.lock('id');
  const visits = [visit('first'), visit('leaves', leave.signal), visit('second'), visit('third')];
  leave.abort();
  await expect(visits[1]).rejects.toThrow('cancelled');
  expect(served).toEqual([]);
  release();
  await Promise.allSettled(visits);
  await expect(visit('late', leave.signal)).rejects.toThrow('cancelled');
  expect(served).toEqual(['first', 'second', 'third']);
  expect(sessions.lockCount).toBe(0);
});

it('keeps transcripts within their budget, and drops the least recently used', () => {
  const sessions = new Sessions(12_000);
  const reply = { role: 'assistant', content: 'A', reasoning: '', calls: [] };
  for (const id of ['a', 'b', 'a', 'c']) {
    const transcript = sessions.transcriptOf(id);
    transcript.record(0, reply, { ids: new Uint32Array(1000), preamble: '' });
    sessions.keep(id, transcript);
  }
  expect(['a', 'b', 'c'].map((id) => sessions.transcriptOf(id).match([reply]).size)).toEqual([1, 0, 1]);
});
