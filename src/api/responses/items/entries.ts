/** Between the items that clients send, and the entries that are kept. */

import type { ItemLists } from '../../../store/items.js';
import { withoutBinary } from '../../../tools/binary.js';
import { invalidValue, RequestError } from '../../../turn/errors.js';
import { newId } from '../../ids.js';
import { clientCallOf } from './client-calls.js';
import { type Entry, type GivenItem, ID_PREFIXES, type Item, isFromModel, noteFor } from './schema.js';
import { isServerCall } from './server-calls.js';

/** Base64 from a tool that the server ran reaches the live reply, and nothing else. */
export function storable(entry: Entry): Entry {
  const { item } = entry;
  if (item.type === 'image_generation_call') return { ...entry, item: { ...item, result: null } };
  if (!isServerCall(item)) return entry;
  const clean = JSON.stringify(item, (key, value) =>
    typeof value === 'string' && key !== 'arguments' && key !== 'code' ? withoutBinary(value) : value,
  );
  return { ...entry, item: JSON.parse(clean) };
}

function completed(given: Exclude<GivenItem, { type: 'item_reference' }>): Item {
  const item = { ...given, id: given.id || newId(ID_PREFIXES[given.type]) };
  const hasStatus = !item.type.startsWith('mcp_') || item.type === 'mcp_call';
  if (hasStatus) item.status ??= 'completed';
  if (item.type === 'reasoning') {
    item.summary ??= [];
    item.encrypted_content ??= undefined;
  }
  if (item.type === 'message' && typeof item.content === 'string') {
    const text = item.content;
    const isReply = item.role === 'assistant';
    item.content = [
      isReply ? { type: 'output_text', text, annotations: [], logprobs: [] } : { type: 'input_text', text },
    ];
  }
  return item;
}

/** An item that the server made gets back what was kept beside it, unless the client has changed its result. */
function withNotes(entry: Entry, stored: Entry | undefined): Entry {
  const [given, original] = [entry.item, stored?.item];
  if (original?.type !== given.type) return entry;
  const isEdited =
    given.type === 'mcp_call' &&
    original.type === 'mcp_call' &&
    (given.arguments !== original.arguments || (given.output ?? original.output) !== original.output);
  return isEdited ? { ...entry, pass: stored?.pass } : { ...stored, item: given };
}

/**
 * Tells the items of a history that the client has sent again: a reply follows them, or they lie between two messages.
 * Refusing one of those would fail every later turn.
 */
function historyRule(items: GivenItem[]): (at: number) => boolean {
  const isMessage = ({ type }: GivenItem): boolean => type === 'message';
  const [first, last, lastReply] = [
    items.findIndex(isMessage),
    items.findLastIndex(isMessage),
    items.findLastIndex(isFromModel),
  ];
  return (at) => at < lastReply || (first < at && at < last);
}

/** `name` is the list's field in the request. `recalled` has the originals of items that were never stored. */
export function entriesOf(
  given: GivenItem[],
  name: string,
  stored: ItemLists<Entry>,
  recalled: (Entry | undefined)[] = [],
): Entry[] {
  const isHistory = historyRule(given);
  const entries = given.map((item, at): Entry => {
    const param = `${name}[${at}]`;
    const original = item.id ? stored.find(item.id) : undefined;
    if (item.type !== 'item_reference') {
      const entry = storable({ item: completed(item) });
      return withNotes(entry, original ?? recalled[at]);
    }
    if (original) return original;
    if (isHistory(at)) return { item: completed(noteFor('An earlier item')) };
    throw new RequestError(404, 'not_found', `There is no stored item "${item.id}".`, `${param}.id`);
  });
  return withUniqueIds(entries, () => false);
}

/** Clients choose their own ids, but a list is paged by them. */
export function withUniqueIds(entries: Entry[], isTaken: (id: string) => boolean): Entry[] {
  const seen = new Set<string>();
  return entries.map((entry) => {
    const { id, type } = entry.item;
    const isFree = !seen.has(id) && !isTaken(id);
    seen.add(id);
    return isFree ? entry : { ...entry, item: { ...entry.item, id: newId(ID_PREFIXES[type]) } };
  });
}

/** Every new answer needs an earlier call. A history is not held to this, since its calls can be deleted. */
export function checkAnswers(history: Entry[], input: Entry[], name: string): void {
  const [calls, requests] = [new Set<string>(), new Set<string>()];
  const isHistory = historyRule(input.map(({ item }) => item));
  for (const [at, { item }] of [...history, ...input].entries()) {
    const call = clientCallOf(item);
    if (call) calls.add(call.id);
    else if (item.type === 'mcp_approval_request') requests.add(item.id);
    else if (at >= history.length && !isHistory(at - history.length)) {
      const param = `${name}[${at - history.length}]`;
      if (
        (item.type === 'function_call_output' || item.type === 'custom_tool_call_output') &&
        !calls.has(item.call_id)
      ) {
        throw invalidValue(
          `${param}.call_id`,
          `${param} answers the call "${item.call_id}", but no earlier call has that id.`,
        );
      }
      if (item.type === 'mcp_approval_response' && !requests.has(item.approval_request_id)) {
        const message = `${param} answers "${item.approval_request_id}", but no earlier approval request has that id.`;
        throw invalidValue(`${param}.approval_request_id`, message);
      }
    }
  }
}
