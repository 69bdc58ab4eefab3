import type { AssistantMessage, Message, Splice, Tool } from '../conversation.js';
import { digestReply, isSameReply, type ReplyDigest } from './reply-digest.js';

interface TurnRecord extends ReplyDigest {
  /** Absent if a stop string cut the turn. */
  splice: Splice | undefined;
}

/** Any change here but a new optional member needs a new TRANSCRIPT_VERSION. Ids are 32-bit words in base64. */
export interface SavedTranscript {
  date: number;
  records: Array<ReplyDigest & { turn: number; splice?: { ids: string; preamble: string; writtenIds?: string[] } }>;
}

const encodeIds = (ids: Uint32Array): string =>
  Buffer.from(ids.buffer, ids.byteOffset, ids.byteLength).toString('base64');
const decodeIds = (text: string): Uint32Array => new Uint32Array(Uint8Array.from(Buffer.from(text, 'base64')).buffer);

/** Roughly what a record or an empty transcript takes, apart from its ids. */
const OVERHEAD_BYTES = 512;

/** The replies of one named session, under the number of assistant messages before each. */
export class Transcript {
  constructor(
    /** Templates that print the date get this one, so that the session is still warm the next morning. */
    private date: number = Date.now(),
    private readonly records = new Map<number, TurnRecord>(),
  ) {}

  static fromJSON({ date, records }: SavedTranscript): Transcript {
    const entries = records.map(({ turn, splice, ...digest }): [number, TurnRecord] => [
      turn,
      { ...digest, splice: splice && { ...splice, ids: decodeIds(splice.ids) } },
    ]);
    return new Transcript(date, new Map(entries));
  }

  toJSON(): SavedTranscript {
    const records = [...this.records].map(([turn, { splice, ...digest }]) => ({
      turn,
      ...digest,
      splice: splice && { ...splice, ids: encodeIds(splice.ids) },
    }));
    return { date: this.date, records };
  }

  copy(): Transcript {
    return new Transcript(this.date, new Map(this.records));
  }

  get bytes(): number {
    let bytes = OVERHEAD_BYTES;
    for (const { splice } of this.records.values()) bytes += OVERHEAD_BYTES + (splice?.ids.byteLength ?? 0);
    return bytes;
  }

  /** A conversation that starts anew gets today's, or a client that always sends one id would stay in the past. */
  dateFor(messages: Message[]): number {
    const isNew = messages.every(({ role }) => role !== 'assistant');
    if (isNew && new Date(this.date).toDateString() !== new Date().toDateString()) this.date = Date.now();
    return this.date;
  }

  record(turn: number, reply: AssistantMessage, splice: Splice | undefined): void {
    this.discardFrom(turn);
    this.records.set(turn, { ...digestReply(reply), splice });
  }

  /** The turns that come back unchanged. The first changed one loses its record, as do all later ones. */
  match(messages: Message[], tools: Tool[] = []): Map<number, Splice> {
    const splices = new Map<number, Splice>();
    for (const [turn, message] of messages.filter((each) => each.role === 'assistant').entries()) {
      const record = this.records.get(turn);
      if (!record?.splice) continue;
      if (!isSameReply(record, message, tools)) {
        this.discardFrom(turn);
        break;
      }
      splices.set(turn, record.splice);
    }
    return splices;
  }

  private discardFrom(first: number): void {
    for (const turn of this.records.keys()) if (turn >= first) this.records.delete(turn);
  }
}
