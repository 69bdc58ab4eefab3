/** The web page's chats last: across reloads, between tabs, and when the browser's storage fails. */
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { ask, atEachSize, button, draft, idle, open, page, press, shown, type } from './browser.js';

const said = () => shown('.bubble, .parts > .prose');
const attach = (name: string, buffer: Buffer) =>
  page.locator('#files').setInputFiles({ name, mimeType: 'text/plain', buffer });
const stored = (store: string) =>
  page.evaluate(
    (store) =>
      new Promise((resolve) => {
        indexedDB.open('rekindle').onsuccess = ({ target: { result: database } }) => {
          database.transaction(store).objectStore(store).getAll().onsuccess = ({ target }) => resolve(target.result);
          database.close();
        };
      }).then(JSON.stringify),
    store,
  );

atEachSize('stored chats', ({ isPhone }) => {
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted();
  });
  afterAll(() => server?.stop());
  beforeEach(() => server.worker.clear());

  const showList = async () => isPhone && !(await page.locator('#list').isVisible()) && button('Chats').press('Enter');
  async function showOptions(title: string) {
    await showList();
    await press(`Options for ${title}`);
  }
  async function exported(format: string) {
    const [download] = await Promise.all([page.waitForEvent('download'), press(`Export as ${format}`)]);
    return { name: download.suggestedFilename(), text: readFileSync(await download.path(), 'utf8') };
  }

  it('outlast a reload, New chat and Back, with their drafts, and stay warm', async () => {
    await open(server);
    server.worker.say('<think>\nHm.\n</think>\n\nThe Nile.');
    await ask('A river?');
    await attach('notes.txt', Buffer.from('Notes'));
    await shown('#attachments span').toEqual(['notes.txt']);
    await page.locator('#message').fill('How long');
    await page.reload();
    await said().toEqual(['A river?', 'The Nile.']);
    expect(await draft()).toBe('How long');
    await press('New chat');
    await said().toEqual([]);
    await page.locator('#message').fill('Unsent');
    await page.goBack();
    await said().toEqual(['A river?', 'The Nile.']);
    expect(await draft()).toBe('How long');
    await ask('How long?');
    expect(server.worker.addedBy()).toMatch(/Notes.*How long\?/s);
    await page.goForward();
    await expect.poll(draft).toBe('Unsent');
  });

  it('let a reply go on behind another chat, and keep what a reload cuts off', async () => {
    await open(server);
    const { open: release, opened: hold } = gate();
    server.worker.say({ text: 'Once', hold }, 'Yes.', { text: 'Twice', hold: true });
    await type('A story');
    await said().toEqual(['A story', 'Once']);
    await press('New chat');
    await said().toEqual([]);
    await ask('Other');
    expect(server.worker.prompt).not.toMatch(/story|Once/);
    await showList();
    await page.getByRole('link', { name: 'A story' }).click();
    await button('Stop').waitFor();
    release();
    await idle();
    await shown('.footer').toHaveLength(1);
    await type('More');
    await expect.poll(() => stored('messages')).toContain('Twice');
    await page.reload();
    await said().toEqual(['A story', 'Once', 'More', 'Twice']);
    await shown('.notice').toEqual(['The page was closed before this reply ended.']);
  });

  it('are renamed, found, exported and deleted', async () => {
    await open(server);
    await ask('Keep this');
    await press('New chat');
    await said().toEqual([]);
    await ask('A secret');
    await page.locator('#message').fill('A secret draft');
    await showOptions('A secret');
    await page.getByLabel('Title', { exact: true }).fill('Plans');
    await press('Rename');
    await expect.poll(() => stored('chats')).toContain('Plans');
    await page.reload();
    await shown('#chats a').toEqual(['Plans', 'Keep this']);
    await page.getByLabel('Search titles').fill('plan');
    await shown('#chats a').toEqual(['Plans']);
    await page.getByLabel('Search titles').clear();
    await showOptions('Plans');
    expect(await exported('Markdown')).toEqual({
      name: 'Plans.md',
      text: '# Plans\n\n## You\n\nA secret\n\n## Reply\n\nok\n',
    });
    const messages = [{ text: 'A secret' }, { parts: [{ text: 'ok' }] }];
    expect(JSON.parse((await exported('JSON')).text)).toMatchObject({ version: 1, chat: { title: 'Plans' }, messages });
    await press('Delete');
    await shown('#chats a').toEqual(['Keep this']);
    await said().toEqual([]);
    for (const store of ['chats', 'messages', 'values'])
      await expect.poll(() => stored(store)).not.toMatch(/secret|Plans/);
  });

  it('keep what two tabs write into one chat', async () => {
    await open(server);
    await ask('Start');
    const other = await page.context().newPage();
    await other.goto(page.url());
    await other.locator('#message').fill('From the other tab');
    await other.locator('#send').click();
    await other.locator('.footer').nth(1).waitFor();
    await ask('From this tab');
    await page.reload();
    await said().toEqual(['Start', 'ok', 'From this tab', 'ok']);
    await press('Previous version');
    await said().toEqual(['Start', 'ok', 'From the other tab', 'ok']);
  });

  it('say when the storage is full, and are saved once there is room', async () => {
    await open(server, { path: '/page/base.css' });
    const devtools = await page.context().newCDPSession(page);
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: server.url, quotaSize: 500_000 });
    await page.goto(server.url);
    await ask('Old');
    await press('New chat');
    await said().toEqual([]);
    await page.route('**/v1/responses', (route) => route.fulfill({ body: 'data: [DONE]\n\n' }));
    await attach('big.txt', randomBytes(1_000_000));
    await ask('Large');
    await shown('#storage').toEqual([expect.stringContaining('storage is full')]);
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: server.url });
    await showOptions('Old');
    await press('Delete');
    await shown('#storage').toEqual(['']);
    await page.reload();
    await shown('#chats a').toEqual(['Large']);
    expect(await stored('messages')).toContain('big.txt');
  });

  it('last in the tab, with a warning, where the storage is blocked', async () => {
    const prepare = () => {
      IDBFactory.prototype.open = () => {
        throw new DOMException('Denied', 'SecurityError');
      };
    };
    await open(server, { prepare });
    await ask('Hello');
    await shown('#storage').toEqual([expect.stringContaining('does not let this page use its storage')]);
    await press('New chat');
    await said().toEqual([]);
    await showOptions('Hello');
    expect((await exported('Markdown')).text).toContain('## Reply\n\nok');
    const [warning] = await Promise.all([page.waitForEvent('dialog'), page.reload()]);
    expect(warning.type()).toBe('beforeunload');
  });

  it('of a newer version are left alone', async () => {
    await open(server, { path: '/page/base.css' });
    await page.evaluate(
      () =>
        new Promise((resolve) => {
          const request = indexedDB.open('rekindle', 999);
          request.onupgradeneeded = () => request.result.createObjectStore('chats').put('future', 1);
          request.onsuccess = () => resolve(request.result.close());
        }),
    );
    await page.goto(server.url);
    await ask('Hello');
    await shown('#storage').toEqual([expect.stringContaining('A newer release')]);
    expect(await stored('chats')).toBe('["future"]');
  });
});
