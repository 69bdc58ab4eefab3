import { Chat } from './chat.js';
import { byId, setText } from './dom.js';
import { askForKey } from './key-form.js';
import { drawLiveView } from './live.js';
import { readActivity, ServerError } from './server.js';

const POLL_MS = 1000;

let wake = (): void => {};
const chat = new Chat(() => wake());

/** On a narrow screen, where the two take turns. */
function showLiveView(isShown: boolean): void {
  document.body.classList.toggle('showing-live', isShown);
  byId('show-live').ariaPressed = String(isShown);
}

/** Resolves to what keeps the server from answering, or to nothing. */
async function refresh(): Promise<string> {
  try {
    const activity = await readActivity();
    await chat.adaptTo(activity);
    drawLiveView(activity);
    return activity.engine || !activity.model ? '' : 'The model’s worker is down. The server is starting it again.';
  } catch (error) {
    if (!(error instanceof ServerError && error.status === 401)) return `${(error as Error).message} Trying again…`;
    setText(byId('outage'), '');
    showLiveView(false);
    await askForKey();
    return refresh();
  }
}

byId('show-live').onclick = (): void => showLiveView(!document.body.classList.contains('showing-live'));
byId('new-chat').onclick = (): void => {
  showLiveView(false);
  chat.startOver();
};
document.addEventListener('visibilitychange', () => wake());

for (;;) {
  setText(byId('outage'), await refresh());
  await new Promise<void>((resolve) => {
    wake = resolve;
    // A tab that nobody looks at costs the server nothing.
    if (!document.hidden) setTimeout(resolve, POLL_MS);
  });
}
