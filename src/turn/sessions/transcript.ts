import { createHash } from 'node:crypto';
import type { AssistantMessage, Message, ToolCall } from '../conversation.js';
import { canonicalJson, tryReadJson } from '../json.js';

export interface Splice {
  ids: Uint32Array;
  preamble: string;
}

interface TurnRecord {
  /** Digests of the reply as the client got it. */
  visible: string;
  reasoning: string;
  /** Absent if a stop string cut the turn. */
  splice: Splice | undefined;
}

/** Roughly what a record or an empty transcript takes, apart from its ids. */
const OVERHEAD_BYTES = 512;

const digest = (text: string): string => createHash('sha256').update(text).digest('base64');

function canonicalArguments(call: ToolCall): string {
  const value = tryReadJson(call.arguments.trim() || '{}');
  return value === undefined ? call.arguments : canonicalJson(value);
}

function visibleDigest({ content, calls }: AssistantMessage): string {
  return digest(JSON.stringify([content, calls.map((call) => [call.name, canonicalArguments(call)])]));
}

/** The replies of one named session, under the number of assistant messages before each. */
export class Transcript {
  /** Templates that print the date get this one, so that the session is still warm the next morning. */
  readonly date: number = Date.now();
  private readonly records = new Map<number, TurnRecord>();

  get bytes(): number {
    let bytes = OVERHEAD_BYTES;
    for (const { splice } of this.records.values()) bytes += OVERHEAD_BYTES + (splice?.ids.byteLength ?? 0);
    return bytes;
  }

  record(turn: number, reply: AssistantMessage, splice: Splice | undefined): void {
    this.discardFrom(turn);
    this.records.set(turn, { visible: visibleDigest(reply), reasoning: digest(reply.reasoning), splice });
  }

  /** The turns that come back unchanged. The first changed one loses its record, as do all later ones. */
  match(messages: Message[]): Map<number, Splice> {
    const splices = new Map<number, Splice>();
    for (const [turn, message] of messages.filter((each) => each.role === 'assistant').entries()) {
      const record = this.records.get(turn);
      if (!record?.splice) continue;
      const sameReasoning = message.reasoning === '' || digest(message.reasoning) === record.reasoning;
      if (!sameReasoning || visibleDigest(message) !== record.visible) {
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
