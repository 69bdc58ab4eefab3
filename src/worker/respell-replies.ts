/** Respells the flags in what a reply says to people: its notes, refusals and errors, but never generated text. */
import { ServerInterceptingCall, type ServerInterceptor } from '@grpc/grpc-js';
import type { Embeddings, GenerateEvent, ImageVerdict, ModelFacts, Refusal } from '../../proto/generated/worker.js';
import type { Respell } from '../settings/respell.js';

interface Reply extends GenerateEvent {
  notes?: ModelFacts['notes'];
  refusal?: ImageVerdict['refusal'] | Embeddings['refusal'];
}

function respelled(reply: Reply, respell: Respell): Reply {
  const { notes, refusal, event } = reply;
  const refused = (value: Refusal): Refusal => ({ ...value, message: respell(value.message) });
  if (notes) return { ...reply, notes: notes.map(respell) };
  if (refusal) return { ...reply, refusal: typeof refusal === 'string' ? respell(refusal) : refused(refusal) };
  if (event?.$case === 'refusal') return { event: { ...event, value: refused(event.value) } };
  if (event?.$case !== 'closing') return reply;
  return { event: { ...event, value: { ...event.value, error: respell(event.value.error) } } };
}

export function respellReplies(respell: Respell): ServerInterceptor {
  return (_method, call) =>
    new ServerInterceptingCall(call, {
      sendMessage: (reply, next) => next(respelled(reply, respell)),
      sendStatus: (status, next) => next({ ...status, details: respell(status.details) }),
    });
}
