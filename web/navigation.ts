/** The address names the chat, and the history knows the panel that covers it, so Back and a reload keep both. */
import { byId, setText } from './dom.js';

/** On a narrow screen, these take the chat's place. */
const PANELS = { list: 'Chats', live: 'Live' };

const shownPanel = (): string => history.state?.panel ?? '';
const addressOf = (id: string): string => (id ? `#${id}` : location.pathname + location.search);

/** Empty for a new chat. */
export const chatIdInAddress = (): string => location.hash.slice(1);

function drawPanels(): void {
  document.body.dataset.panel = shownPanel();
  for (const [panel, label] of Object.entries(PANELS)) {
    const button = byId(`show-${panel}`);
    setText(button, panel === shownPanel() ? 'Back to chat' : label);
    button.classList.toggle('primary', panel === shownPanel());
  }
}

function go(panel: string, id: string): void {
  const isSamePlace = !panel && id === chatIdInAddress();
  history[shownPanel() || isSamePlace ? 'replaceState' : 'pushState']({ panel }, '', addressOf(id));
  drawPanels();
}

export const goToChat = (id: string): void => go('', id);

/** For a chat that has just got its first message, or has lost its last. */
export const correctAddress = (id: string): void => history.replaceState(history.state, '', addressOf(id));

export function startNavigation(onArrival: () => void): void {
  for (const panel of Object.keys(PANELS)) {
    byId(`show-${panel}`).onclick = ({ detail: clicks }): void => {
      if (clicks > 1) return;
      go(panel === shownPanel() ? '' : panel, chatIdInAddress());
    };
  }
  const arrive = (): void => {
    drawPanels();
    onArrival();
  };
  addEventListener('popstate', arrive);
  arrive();
}
