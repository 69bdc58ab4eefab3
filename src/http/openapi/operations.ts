import { z } from 'zod';
import { chatSchema } from '../../api/chat/schema.js';
import { completionSchema } from '../../api/completions/route.js';
import { embeddingsSchema } from '../../api/embeddings/route.js';
import { messageSchema, promptSchema } from '../../api/messages/schema.js';
import { compactSchema, responseSchema } from '../../api/responses/request/schema.js';
import {
  conversationChangeSchema,
  newConversationSchema,
  newItemsSchema,
} from '../../api/responses/routes/conversations.js';
import { LLAMA_SERVER_OPERATIONS, LLAMA_SERVER_SCHEMAS } from './llama-server.js';
import * as messages from './message-replies.js';
import { OLLAMA_OPERATIONS, OLLAMA_SCHEMAS } from './ollama.js';
import * as replies from './replies.js';
import { sessionEventsSchema, withSessionId } from './requests.js';
import * as responses from './response-replies.js';

/** The document's named schemas. Client generators make a type of each. */
export const SCHEMAS = {
  ChatRequest: withSessionId(chatSchema),
  ChatCompletion: replies.chatCompletion,
  ChatEvent: z.union([replies.chatChunk, replies.error]),
  CompletionRequest: withSessionId(completionSchema),
  Completion: replies.completion,
  CompletionEvent: z.union([replies.completionChunk, replies.error]),
  EmbeddingsRequest: embeddingsSchema,
  Embeddings: replies.embeddings,
  Model: replies.model,
  Models: replies.models,
  SessionReset: replies.sessionReset,
  SessionClosed: replies.sessionClosed,
  SessionEventsRequest: sessionEventsSchema,
  SessionEventsError: z.union([responses.sessionEventsError, replies.error]),
  ResponseRequest: withSessionId(responseSchema),
  Response: responses.response,
  ResponseEvent: responses.responseEvent,
  InputTokens: responses.inputTokens,
  CompactRequest: withSessionId(compactSchema),
  CompactedResponse: responses.compactedResponse,
  DeletedResponse: responses.deletedResponse,
  Item: responses.item,
  ItemList: responses.itemList,
  NewItems: newItemsSchema,
  NewConversation: newConversationSchema,
  ConversationChange: conversationChangeSchema,
  Conversation: responses.conversation,
  DeletedConversation: responses.deletedConversation,
  MessageRequest: withSessionId(messageSchema),
  Message: messages.message,
  MessageEvent: messages.messageEvent,
  TokenCountRequest: withSessionId(promptSchema),
  TokenCount: messages.tokenCount,
  MessageError: messages.messageError,
  ...OLLAMA_SCHEMAS,
  ...LLAMA_SERVER_SCHEMAS,
  Activity: replies.activity,
  Health: replies.health,
  OpenApiDocument: z.looseObject({ openapi: z.string() }),
  Usage: replies.usage,
  Timings: replies.timings,
  ScoredToken: replies.scoredToken,
  Error: replies.error,
} satisfies Record<string, z.ZodType>;

export type SchemaName = keyof typeof SCHEMAS;

export interface Operation {
  /** The method and the path. */
  route: `${'GET' | 'POST' | 'DELETE'} /${string}`;
  id: string;
  summary: string;
  body?: SchemaName;
  isBodyOptional?: true;
  query?: Record<string, z.ZodType>;
  /** One that has neither `reply` nor `events` answers with plain text. */
  reply?: SchemaName;
  events?: SchemaName;
  /** One line of a stream of JSON lines. */
  lines?: SchemaName;
  isRefused?: true;
  /** In place of its API's own. */
  error?: SchemaName;
  takesSession?: true;
  isWebSocket?: true;
  needsNoKey?: true;
}

const PAGE = { limit: z.int().min(1).max(100), order: z.enum(['asc', 'desc']), after: z.string() };

export const OPERATIONS: Operation[] = [
  {
    route: 'POST /v1/chat/completions',
    id: 'createChatCompletion',
    summary: 'A chat reply, whole or streamed',
    body: 'ChatRequest',
    reply: 'ChatCompletion',
    events: 'ChatEvent',
    takesSession: true,
  },
  {
    route: 'POST /v1/completions',
    id: 'createCompletion',
    summary: 'A continuation of text or token ids, whole or streamed',
    body: 'CompletionRequest',
    reply: 'Completion',
    events: 'CompletionEvent',
    takesSession: true,
  },
  {
    route: 'POST /v1/embeddings',
    id: 'createEmbeddings',
    summary: 'A vector for each text',
    body: 'EmbeddingsRequest',
    reply: 'Embeddings',
  },
  { route: 'GET /v1/models', id: 'listModels', summary: 'The served models', reply: 'Models' },
  { route: 'GET /v1/models/{id}', id: 'getModel', summary: 'A served model', reply: 'Model' },
  {
    route: 'POST /v1/sessions/{id}/reset',
    id: 'resetSession',
    summary: "Drops a session's transcript and KV",
    reply: 'SessionReset',
  },
  { route: 'DELETE /v1/sessions/{id}', id: 'closeSession', summary: 'The same as a reset', reply: 'SessionClosed' },
  {
    route: 'POST /v1/sessions/{id}/events',
    id: 'runSessionTurn',
    summary: 'One streamed turn of a session or conversation',
    body: 'SessionEventsRequest',
    events: 'ResponseEvent',
    error: 'SessionEventsError',
  },
  {
    route: 'POST /v1/responses',
    id: 'createResponse',
    summary: 'A response, whole, streamed or in the background',
    body: 'ResponseRequest',
    reply: 'Response',
    events: 'ResponseEvent',
    takesSession: true,
  },
  {
    route: 'GET /v1/responses',
    id: 'openResponseSocket',
    summary: 'A WebSocket. It takes a ResponseRequest with the type "response.create", and sends each ResponseEvent',
    isWebSocket: true,
    takesSession: true,
  },
  {
    route: 'POST /v1/responses/input_tokens',
    id: 'countInputTokens',
    summary: 'The length of the prompt that a response would get',
    body: 'ResponseRequest',
    reply: 'InputTokens',
    takesSession: true,
  },
  {
    route: 'POST /v1/responses/compact',
    id: 'compactResponse',
    summary: "Items that take a history's place: the user's messages and a summary",
    body: 'CompactRequest',
    reply: 'CompactedResponse',
    takesSession: true,
  },
  {
    route: 'GET /v1/responses/{id}',
    id: 'getResponse',
    summary: 'A stored response, or the events of one that was streamed in the background',
    query: { stream: z.boolean(), starting_after: z.int().min(-1) },
    reply: 'Response',
    events: 'ResponseEvent',
  },
  {
    route: 'DELETE /v1/responses/{id}',
    id: 'deleteResponse',
    summary: 'Stops and deletes a response',
    reply: 'DeletedResponse',
  },
  {
    route: 'POST /v1/responses/{id}/cancel',
    id: 'cancelResponse',
    summary: 'Stops a background response',
    reply: 'Response',
  },
  {
    route: 'GET /v1/responses/{id}/input_items',
    id: 'listInputItems',
    summary: "A response's own input",
    query: PAGE,
    reply: 'ItemList',
  },
  {
    route: 'POST /v1/conversations',
    id: 'createConversation',
    summary: 'Makes a conversation',
    body: 'NewConversation',
    isBodyOptional: true,
    reply: 'Conversation',
  },
  { route: 'GET /v1/conversations/{id}', id: 'getConversation', summary: 'A conversation', reply: 'Conversation' },
  {
    route: 'POST /v1/conversations/{id}',
    id: 'updateConversation',
    summary: "Replaces a conversation's metadata",
    body: 'ConversationChange',
    reply: 'Conversation',
  },
  {
    route: 'DELETE /v1/conversations/{id}',
    id: 'deleteConversation',
    summary: 'Deletes a conversation and its items',
    reply: 'DeletedConversation',
  },
  {
    route: 'POST /v1/conversations/{id}/items',
    id: 'addItems',
    summary: 'Appends items to a conversation',
    body: 'NewItems',
    reply: 'ItemList',
  },
  {
    route: 'GET /v1/conversations/{id}/items',
    id: 'listItems',
    summary: "A conversation's items",
    query: PAGE,
    reply: 'ItemList',
  },
  { route: 'GET /v1/conversations/{id}/items/{item}', id: 'getItem', summary: 'One item', reply: 'Item' },
  {
    route: 'DELETE /v1/conversations/{id}/items/{item}',
    id: 'deleteItem',
    summary: 'Deletes one item, and returns its conversation',
    reply: 'Conversation',
  },
  {
    route: 'POST /v1/messages',
    id: 'createMessage',
    summary: "A reply in Anthropic's format, whole or streamed",
    body: 'MessageRequest',
    reply: 'Message',
    events: 'MessageEvent',
    takesSession: true,
  },
  {
    route: 'POST /v1/messages/count_tokens',
    id: 'countTokens',
    summary: 'The length of the prompt that a message would get',
    body: 'TokenCountRequest',
    reply: 'TokenCount',
    takesSession: true,
  },
  ...OLLAMA_OPERATIONS,
  ...LLAMA_SERVER_OPERATIONS,
  { route: 'GET /v1/activity', id: 'getActivity', summary: 'The cache, and the latest turns', reply: 'Activity' },
  { route: 'GET /metrics', id: 'getMetrics', summary: "Metrics in Prometheus's text format" },
  { route: 'GET /openapi.json', id: 'getOpenApi', summary: 'This document', reply: 'OpenApiDocument' },
  {
    route: 'GET /health',
    id: 'getHealth',
    summary: 'Whether the worker is up and answers',
    reply: 'Health',
    needsNoKey: true,
  },
];
