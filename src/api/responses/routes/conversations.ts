import { z } from 'zod';
import type { StoredConversation } from '../../../store/conversations.js';
import { RequestError } from '../../../turn/errors.js';
import { newId, nowInSeconds } from '../../ids.js';
import type { Call, Route } from '../../route.js';
import { entriesOf } from '../items/entries.js';
import { itemSchema } from '../items/schema.js';
import { metadataSchema } from '../request/schema.js';
import { appendTo, conversationOf } from '../state/conversations.js';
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
  call.store.conversations.create(conversation, entriesOf(fields.items ?? [], 'items', call.store.items));
  return objectOf(conversation);
}

async function update(call: Call): Promise<object> {
  const { metadata } = (await call.body()).parse(conversationChangeSchema);
  const conversation = { ...named(call), metadata: metadata ?? {} };
  call.store.conversations.setMetadata(conversation.id, conversation.metadata);
  return objectOf(conversation);
}

function remove(call: Call): object {
  const { id } = named(call);
  call.store.conversations.delete(id);
  return { id, object: 'conversation.deleted', deleted: true };
}

async function addItems(call: Call): Promise<object> {
  const fields = (await call.body()).parse(newItemsSchema);
  return listOf(appendTo(call.store, named(call).id, entriesOf(fields.items, 'items', call.store.items)), false);
}

function readItem(call: Call): object {
  return call.store.items.get(named(call).id, call.params.item ?? '')?.item ?? noSuchItem(call);
}

function removeItem(call: Call): object {
  const conversation = named(call);
  return call.store.items.remove(conversation.id, call.params.item ?? '') ? objectOf(conversation) : noSuchItem(call);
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
