/**
 * Some templates count turns, but skip messages with calls and their results. A spliced call must then stand in as a
 * call, and a user who speaks behind a result needs a reply in between. Neither may show in the prompt.
 */
import { type JsonObject, jsonObject } from '../json.js';
import { FILLER_MARK } from '../template/marks.js';

/** What a template writes around a mark. */
export interface Frame {
  before: string;
  after: string;
}

export interface StandInFrames {
  /** Around the text of a reply. */
  reply: Frame;
  /** Around the name of a call, within the frame of a reply. */
  call: Frame;
}

export function callStandIn(marker: string): JsonObject {
  const call = { id: 'standin00', type: 'function', function: jsonObject({ name: marker, arguments: new Map() }) };
  return jsonObject({ role: 'assistant', content: '', tool_calls: [jsonObject(call)] });
}

/** `writtenFor` gives what one more message adds to a render. Undefined if the mark does not come out once. */
export function probeFrames(writtenFor: (message: JsonObject) => string): StandInFrames | undefined {
  const frameOf = (message: JsonObject): Frame | undefined => {
    const [before = '', after, ...more] = writtenFor(message).split(FILLER_MARK);
    return after === undefined || more.length > 0 ? undefined : { before, after };
  };
  const reply = frameOf(jsonObject({ role: 'assistant', content: FILLER_MARK }));
  const call = frameOf(callStandIn(FILLER_MARK));
  if (!reply || !call?.after.endsWith(reply.after)) return undefined;
  const before = call.before.slice(call.before.startsWith(reply.before) ? reply.before.length : 0);
  return { reply, call: { before, after: call.after.slice(0, call.after.length - reply.after.length) } };
}

/** An empty reply left in their place would show the model that it may answer a result with nothing. */
export function withoutFillers(rendered: string, { reply }: StandInFrames): string {
  return rendered.replaceAll(reply.before + FILLER_MARK + reply.after, '');
}
