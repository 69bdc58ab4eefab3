/** Cuts a prompt's segments at control tokens and ids. */
import type { Segment } from '../../../proto/generated/worker.js';
import type { ControlTokens } from './control-tokens.js';

/** The place in a run's text at which a message starts. It can be the text's end. */
export interface Mark {
  offset: number;
  messageIndex: number;
}

/** Text that is encoded together, and the ids that follow it. Only the last run has no ids. */
export interface Run {
  text: string;
  marks: Mark[];
  ids: readonly number[];
}

/** Lazy, so that a prompt far past its limit is never cut up whole. A spelling never spans two segments. */
export function* cutIntoRuns(segments: Segment[], controls: ControlTokens): Generator<Run> {
  let text = '';
  let marks: Mark[] = [];
  const closeRun = (ids: readonly number[]): Run => {
    const run = { text, marks, ids };
    [text, marks] = ['', []];
    return run;
  };
  for (const { content, messageIndex } of segments) {
    if (messageIndex !== undefined) marks.push({ offset: text.length, messageIndex });
    if (content?.$case === 'literalText') {
      text += content.value;
    } else if (content?.$case === 'ids') {
      if (content.value.ids.length > 0) yield closeRun(content.value.ids);
    } else if (content?.$case === 'templateText') {
      let from = 0;
      for (let found = controls.find(content.value, 0); found; found = controls.find(content.value, from)) {
        text += content.value.slice(from, found.index);
        from = found.index + found.token.content.length;
        yield closeRun([found.token.id]);
      }
      text += content.value.slice(from);
    }
  }
  yield closeRun([]);
}
