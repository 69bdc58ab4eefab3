import { Chat } from './chat.js';
import { byId, setText } from './dom.js';
import { explain } from './explain.js';
import { askForKey } from './key-form.js';
import { drawLiveView, drawOutage } from './live.js';
import { chatIdInAddress, goToChat, startNavigation } from './navigation.js';
import { endOutage } from './problem.js';
import { noAnswer, readActivity, ServerError } from './server.js';

const POLL_MS = 1000;

let wake = (): void => {};
const chat = new Chat(() => wake());

/** Resolves to what keeps the server from answering, or to nothing. */
async function refresh(): Promise<string> {
  try {
    const activity = await readActivity();
    await chat.adaptTo(activity);
    drawLiveView(activity);
    if (activity.model && !activity.engine) return 'The model has stopped. The server is starting it again.';
    endOutage();
    return '';
  } catch (error) {
    drawOutage();
    const { status, body } = error instanceof ServerError ? error : noAnswer();
    if (status === 503) return 'The server is starting or shutting down. Trying again…';
    if (status !== 401) return `${explain(body)} Trying again…`;
    setText(byId('outage'), '');
    goToChat(chatIdInAddress());
    await askForKey();
    return refresh();
  }
}

startNavigation(() => void chat.showAddressed());
byId('new-chat').onclick = (): void => void chat.open('');
document.addEventListener('visibilitychange', () => wake());

for (;;) {
  setText(byId('outage'), await refresh());
  await new Promise<void>((resolve) => {
    wake = resolve;
    // A tab that nobody looks at costs the server nothing.
    if (!document.hidden) setTimeout(resolve, POLL_MS);
  });
}
