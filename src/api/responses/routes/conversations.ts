import { z } from 'zod';
import type { StoredConversation } from '../../../store/conversations.js';
import { RequestError } from '../../../turn/errors.js';
import { newId, nowInSeconds } from '../../ids.js';
import type { Call, Route } from '../../route.js';
import { entriesOf } from '../items/entries.js';
import { type Entry, itemSchema } from '../items/schema.js';
import { metadataSchema } from '../request/schema.js';
import { appendTo, conversationOf } from '../state/conversations.js';
import { deleteStored } from '../state/deletion.js';
import { writeStore } from '../state/writes.js';
import { listOf, pageOf } from './lists.js';

const items = z.array(itemSchema).max(20);

export const newConversationSchema = z.object({ items: items.nullish(), metadata: metadataSchema.nullish() });
export const conversationChangeSchema = z.object({ metadata: metadataSchema.nullable() });
export const newItemsSchema = z.object({ items });

const named = ({ store, params }: Call): StoredConversation =>
  conversationOf(store, params.id ?? '', 'conversation_id');

const objectOf = ({ id, ...rest }: StoredConversation): object => ({ id, object: 'conversation', ...rest });

function noSuchItem({ params }: Call): never {
  throw new RequestError(404, 'not_found', `The conversation has no item "${params.item}".`, 'item_id');
}

async function create(call: Call): Promise<object> {
  const body = await call.body('{}');
  const fields = body.parse(newConversationSchema);
  const conversation = { id: newId('conv'), created_at: nowInSeconds(), metadata: fields.metadata ?? {} };
  const entries = entriesOf(fields.items ?? [], 'items', call.store.items);
  await writeStore(call, conversation.id, () => call.store.conversations.create(conversation, entries));
  return objectOf(conversation);
}

async function update(call: Call): Promise<object> {
  const { metadata } = (await call.body()).parse(conversationChangeSchema);
  const conversation = { ...named(call), metadata: metadata ?? {} };
  await writeStore(call, conversation.id, () =>
    call.store.conversations.setMetadata(conversation.id, conversation.metadata),
  );
  return objectOf(conversation);
}

async function remove(call: Call): Promise<object> {
  const { responses, conversations } = call.store;
  const { id } = named(call);
  await call.running.discard(responses.idsIn(id));
  await deleteStored(call, id, () => {
    conversations.delete(id);
    return [id, ...responses.idsIn(id).flatMap((each) => responses.delete(each))];
  });
  return { id, object: 'conversation.deleted', deleted: true };
}

async function addItems(call: Call): Promise<object> {
  const fields = (await call.body()).parse(newItemsSchema);
  const append = (): Entry[] =>
    appendTo(call.store, named(call).id, entriesOf(fields.items, 'items', call.store.items));
  return listOf(await writeStore(call, named(call).id, append), false);
}

function readItem(call: Call): object {
  return call.store.items.get(named(call).id, call.params.item ?? '')?.item ?? noSuchItem(call);
}

async function removeItem(call: Call): Promise<object> {
  const conversation = named(call);
  const { id } = conversation;
  await deleteStored(call, id, () => (call.store.items.remove(id, call.params.item ?? '') ? [id] : noSuchItem(call)));
  return objectOf(conversation);
}

function route(method: Route['method'], path: string, answer: (call: Call) => object | Promise<object>): Route {
  return {
    method,
    path: `/v1/conversations${path}`,
    tellsMissing: true,
    handle: async (call) => ({ json: await answer(call) }),
  };
}

export const conversationRoutes: Route[] = [
  route('POST', '', create),
  route('GET', '/:id', (call) => objectOf(named(call))),
  route('POST', '/:id', update),
  route('DELETE', '/:id', remove),
  route('POST', '/:id/items', addItems),
  route('GET', '/:id/items', (call) => pageOf(call, named(call).id)),
  route('GET', '/:id/items/:item', readItem),
  route('DELETE', '/:id/items/:item', removeItem),
];
