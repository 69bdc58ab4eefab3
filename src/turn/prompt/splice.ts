import { messageMark } from '../template/marks.js';

export interface SplicePoint {
  marker: string;
  messageIndex: number;
  /** What stood between the header and the generated ids when the turn was made. */
  preamble: string;
  /** Template text before and behind the marker that the generated ids cover. One of `after` must fit. */
  covered: { before: string; after: string[] };
  /** The template writes no header here, but the turn's own prompt had one appended. */
  addsHeader: boolean;
}

/** Whether the text ends inside the model's turn, so that a reply follows it with no header. */
type EndsInTurn = (text: string) => boolean;

/** `text` runs up to a marker. Gives it back ending in that message's assistant header, if it has one. */
function cutAtHeader(text: string, header: string, point: SplicePoint, endsInTurn: EndsInTurn): string | undefined {
  const mark = messageMark(point.messageIndex);
  const markStart = text.lastIndexOf(mark);
  const headerStart = text.lastIndexOf(header);
  const upToHeader = text.slice(0, headerStart + header.length);
  if (markStart < 0) {
    // With no sign of where the message starts, cutting more than white space could lose another message.
    return headerStart >= 0 && text.slice(upToHeader.length).trim() === '' ? upToHeader : undefined;
  }
  if (header !== '' && headerStart > markStart) return upToHeader;
  const before = text.slice(0, markStart);
  // Either the previous message's end opens the reply, or the probe found no header where there is one.
  if (header === '' && text.slice(markStart + mark.length).trim() !== '') return undefined;
  if (before.endsWith(header) || endsInTurn(before)) return before + mark;
  return point.addsHeader ? before + mark + header : undefined;
}

/** Puts each turn's own preamble between its header and its marker. Undefined if a marker is not behind a header. */
export function frameMarkers(
  rendered: string,
  header: string,
  points: SplicePoint[],
  endsInTurn: EndsInTurn,
): string | undefined {
  let framed = '';
  let done = 0;
  for (const point of points) {
    const standIn = point.covered.before + point.marker;
    const start = rendered.indexOf(standIn, done);
    const remnant = point.covered.after.find((text) => rendered.startsWith(text, start + standIn.length));
    if (start < 0 || remnant === undefined) return undefined;
    const opening = cutAtHeader(rendered.slice(done, start), header, point, endsInTurn);
    if (opening === undefined) return undefined;
    framed += opening + point.preamble + point.marker;
    done = start + standIn.length + remnant.length;
  }
  return framed + rendered.slice(done);
}
