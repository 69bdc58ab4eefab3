import type { AssistantMessage, Conversation } from '../turn/conversation.js';
import { unsupportedParameter } from '../turn/errors.js';

/** Makes the last message, which is `last`, the start of the reply. `param` is the field that asked for it. */
export function withReplyStart(conversation: Conversation, last: AssistantMessage, param: string): Conversation {
  const replyStart = last.content || undefined;
  if (replyStart && (conversation.responseFormat || conversation.toolChoice.mode === 'required')) {
    const message = 'A final assistant message cannot be continued under a forced call or an output format.';
    throw unsupportedParameter(param, message);
  }
  const messages = conversation.messages.slice(0, -1);
  return { ...conversation, messages, replyStart, replyReasoning: replyStart && last.reasoning };
}
