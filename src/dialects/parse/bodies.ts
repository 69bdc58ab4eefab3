/** The second step of parsing: a framing hands each body to one of these stages, which looks for calls in it. */
import { Input, type Marker, type Reading, type Stage, spelled } from './input.js';
import type { CallOutput, Reply } from './reply.js';

/** Reads one call syntax for one request's tools. */
export interface CallReader {
  /** The tags that open a block. */
  markers: readonly Marker[];
  /** Reads on from one of the markers, which has been consumed. */
  readBlock?(input: Input, marker: Marker, output: CallOutput): Reading;
  /** For a syntax whose calls are the whole reply. */
  readStart?(input: Input, output: CallOutput): Reading;
}

export const noCalls: CallReader = { markers: [] };

export interface Body extends Stage {
  /** Whether the framing's tags are data at this point. */
  readonly quoting: boolean;
  /** `lastOfTurn`: the turn ends here, with this body still open. */
  end(lastOfTurn?: boolean): void;
}

export function visibleBody(reader: CallReader, reply: Reply): Body {
  const stage = Input.open(function* (input) {
    if (reader.readStart) yield* reader.readStart(input, reply);
    for (;;) {
      const marker = yield* input.copyUntil(reader.markers, reply.content);
      if (!marker || !reader.readBlock) return;
      yield* reader.readBlock(input, marker, reply);
    }
  });
  return {
    ...stage,
    get quoting() {
      return reply.quoting;
    },
  };
}

/** Calls that are kept aside until it is known whether they count. */
class HeldCalls implements CallOutput {
  quoting = false;
  readonly calls: Array<{ name: string; id?: string; arguments: string }> = [];
  flawed = false;
  readonly content = spelled((text) => {
    this.flawed ||= text.trim() !== '';
  });

  startCall(name: string, id?: string): void {
    this.calls.push({ name, id, arguments: '' });
  }

  identifyCall(id: string): void {
    const call = this.calls.at(-1);
    if (call) call.id = id;
  }

  writeArguments(text: string): void {
    const call = this.calls.at(-1);
    if (call) call.arguments += text;
  }

  markCut(): void {
    this.flawed = true;
  }

  markDeclined(): void {
    this.flawed = true;
  }
}

/** Call markup is reasoning like any other, except for complete calls with which the turn ends. */
export function reasoningBody(reader: CallReader, reply: Reply): Body {
  let endsTurn = false;
  const reasoning = spelled((text) => reply.reasoning.write(text));
  const stage = Input.open(function* (input) {
    for (;;) {
      const first = yield* input.copyUntil(reader.markers, reasoning);
      if (!first || !reader.readBlock) return;
      const start = input.mark();
      const held = new HeldCalls();
      for (let marker: Marker | undefined = first; marker; ) {
        yield* reader.readBlock(input, marker, held);
        yield* input.takeSpace();
        marker = held.flawed ? undefined : yield* input.seesAny(reader.markers);
        if (marker) yield* input.takes(marker);
      }
      if (!held.flawed && (yield* input.atEnd()) && endsTurn) {
        reply.reasoning.endMessage();
        for (const call of held.calls) {
          reply.startCall(call.name, call.id);
          reply.writeArguments(call.arguments);
        }
      } else reasoning.text(first.text + input.since(start));
    }
  });
  return {
    ...stage,
    quoting: false,
    end(lastOfTurn = false) {
      endsTurn = lastOfTurn;
      stage.end();
    },
  };
}
