/** A chat in the web page's stored form of version 1, which every later release must open. */
import type { Page } from 'playwright-core';

const reply = (turn: number) => `## Answer ${turn}

The function below **counts** the vowels in \`text\`. It reads each character once, so its time grows with the length
of the text, and it needs no memory besides the counter. See [the manual](https://example.org/${turn}).

1. Lower the case.
2. Count:
   \`\`\`python
   def count_vowels_${turn}(text: str) -> int:
       """Counts a, e, i, o and u."""
       total = 0
       for letter in text.lower():
           if letter in "aeiou":
               total += 1
       return total
   \`\`\`

| Text | Vowels |
|---|--:|
| river | 2 |
| sky | 0 |
`;

function messageAt(at: number) {
  const place = { chatId: 'long', id: `m${at}`, parentId: at > 0 ? `m${at - 1}` : '', createdAt: at };
  if (at % 2 === 0) return { ...place, role: 'user', text: `Question ${at / 2}`, attachments: [] };
  const text = reply(at >> 1);
  const item = { type: 'message', role: 'assistant', status: 'completed', content: [{ type: 'output_text', text }] };
  const timings = {
    ...{ cached_tokens: 200 * at, prefill_tokens: 12, prefill_tokens_per_second: 300, reuse_reason: 'exact_prefix' },
    ...{ decode_tokens: 190, decode_tokens_per_second: 30, drafted_tokens: 0, accepted_tokens: 0 },
  };
  return { ...place, role: 'assistant', parts: [{ item, text, isDone: true }], isEnded: true, timings };
}

/** Its id is `long`. `page` must be at the server's origin, and must not have opened the database. */
export function storeChat(page: Page, length: number) {
  const chat = {
    id: 'long',
    title: 'Vowels',
    updatedAt: 1,
    lastId: `m${length - 1}`,
    settings: {},
    model: '',
    tools: [],
  };
  return page.evaluate(
    ([chat, messages]) =>
      new Promise((resolve, reject) => {
        const request = indexedDB.open('rekindle', 1);
        request.onupgradeneeded = () => {
          request.result.createObjectStore('chats', { keyPath: 'id' }).put(chat);
          const store = request.result.createObjectStore('messages', { keyPath: ['chatId', 'id'] });
          for (const message of JSON.parse(messages)) store.put(message);
          request.result.createObjectStore('values');
        };
        request.onsuccess = () => resolve(request.result.close());
        request.onerror = () => reject(request.error);
      }),
    [chat, JSON.stringify(Array.from({ length }, (_, at) => messageAt(at)))],
  );
}

/** Loads the page at that chat. Gives the times from the navigation's start until its end, and all of it, are painted. */
export async function timeOpening(page: Page, url: string, length: number) {
  await page.addInitScript((length) => {
    const painted = (count: number) =>
      new Promise((resolve) => {
        const check = () => {
          if ((document.getElementById('log')?.childElementCount ?? 0) < count) requestAnimationFrame(check);
          else setTimeout(() => resolve(performance.now()));
        };
        requestAnimationFrame(check);
      });
    window.times = Promise.all([painted(1), painted(length)]);
  }, length);
  await page.goto(`${url}/#long`);
  return page.evaluate(() => window.times);
}

/** From choosing the chat, in a page that shows another, to the frame that has its newest messages. */
export async function timeSwitching(page: Page) {
  await page.getByRole('button', { name: 'New chat' }).click();
  await page.waitForFunction(() => document.getElementById('log').childElementCount === 0);
  return page.evaluate(async () => {
    const start = performance.now();
    location.hash = '#long';
    do await new Promise(requestAnimationFrame);
    while (document.getElementById('log').childElementCount === 0);
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now() - start;
  });
}
