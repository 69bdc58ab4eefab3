import type { StoredConversation } from '../../../store/conversations.js';
import { RequestError } from '../../../turn/errors.js';
import type { Backend } from '../../route.js';
import { withUniqueIds } from '../items/entries.js';
import type { Entry } from '../items/schema.js';

export function conversationOf(store: Backend['store'], id: string, param: string): StoredConversation {
  if (!/^conv_[\w-]+$/.test(id)) {
    const rule = 'A conversation id is "conv_" followed by letters, digits, "_" or "-".';
    throw new RequestError(400, 'invalid_conversation_id', rule, param);
  }
  const conversation = store.conversations.get(id);
  if (conversation) return conversation;
  throw new RequestError(404, 'conversation_not_found', `There is no conversation "${id}".`, param);
}

/** Returns the entries as they were stored. */
export function appendTo(store: Backend['store'], id: string, entries: Entry[]): Entry[] {
  const unique = withUniqueIds(entries, (itemId) => store.items.has(id, itemId));
  store.items.append(id, unique);
  return unique;
}
