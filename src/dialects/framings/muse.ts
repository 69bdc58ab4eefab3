/** Muse Glimmer writes a series of messages, each addressed to itself, the user or a tool. */
import { literal, token } from '../constraint/rules.js';
import { type Body, reasoningBody, visibleBody } from '../parse/bodies.js';
import { type Input, type Marker, plain, type Reading, send } from '../parse/input.js';
import { trimmed } from '../parse/prose.js';
import type { ReplyStyle } from '../parse/reply.js';
import { type Framing, type ReadContext, visibleRule } from '../parts.js';

/** Harmony shares it. */
export const messageStyle: ReplyStyle = {
  reasoning: { hold: /\s/, keepsEnd: true, separator: '\n' },
  content: { ...trimmed, separator: '\n\n' },
  strays: ['start', 'message', 'channel', 'constrain', 'end', 'eom', 'eot'].map((name) => `<|${name}|>`),
};

const addressTags = [' to=', '\nto=', '\tto=', '\rto=', 'to='].map(plain);

function isName(text: string): boolean {
  return /^[A-Za-z_][\w-]*$/.test(text);
}

function isRecipient(text: string): boolean {
  return text.split('.').every(isName);
}

class MessageReader {
  private readonly start: Marker;
  private readonly message: Marker;
  private readonly closers: Marker[];
  private recipient = 'user';
  private body: Body;
  /** The last character read, if it was text. Undefined before the first. */
  private previous: string | undefined;

  constructor(
    private readonly input: Input,
    private readonly context: ReadContext,
  ) {
    this.start = context.markerOf('<|start|>');
    this.message = context.markerOf('<|message|>');
    this.closers = ['<|eom|>', '<|eot|>'].map(context.markerOf);
    this.body = this.openBody();
  }

  *read(): Reading {
    const { input } = this;
    const markers = [this.start, ...this.closers, ...addressTags];
    const sink = {
      text: (text: string) => this.pass(plain(text)),
      control: (text: string) => this.pass({ text, control: true }),
    };
    for (;;) {
      const marker = yield* input.copyUntil(markers, sink);
      if (!marker) return this.body.end(true);
      if (this.body.quoting) this.pass(marker);
      else if (this.closers.includes(marker)) yield* this.readAfterCloser();
      else if (marker === this.start) yield* this.readFullHeader();
      else if (marker.text === 'to=' && /\w/.test(this.previous ?? '')) this.pass(marker);
      else if (!(yield* this.readAddress(this.previous === undefined))) this.pass(marker);
    }
  }

  private pass(marker: Marker): void {
    this.previous = marker.control ? '' : marker.text.slice(-1);
    send(this.body, marker);
  }

  private openBody(): Body {
    const { calls, reply } = this.context;
    this.previous &&= '';
    return this.recipient === 'self' ? reasoningBody(calls, reply) : visibleBody(calls, reply);
  }

  private beginMessage(recipient: string): void {
    this.body.end();
    this.context.reply.reasoning.endMessage();
    this.context.reply.visible.endMessage();
    this.recipient = recipient;
    this.previous = '';
    this.body = this.openBody();
  }

  /** Text that follows with no header goes on with the same message. */
  private *readAfterCloser(): Reading {
    this.body.end();
    this.body = this.openBody();
    const space = yield* this.input.takeSpace();
    if (!(yield* this.input.sees(this.start)) && !(yield* this.input.atEnd())) this.input.unread(space);
  }

  /** Reads on from `<|start|>`, which is deleted if it starts no header. */
  private *readFullHeader(): Reading {
    const { input } = this;
    this.previous = '';
    if (yield* input.endsWithin([plain('assistant')])) return;
    if (!(yield* input.takes('assistant'))) return;
    if (yield* input.takes(this.message)) return this.beginMessage('user');
    if (yield* input.endsWithin(addressTags)) return;
    const tag = yield* input.seesAny(addressTags);
    if (tag) yield* input.takes(tag);
    if (!tag || !(yield* this.readAddress(true))) this.pass(plain(`assistant${tag?.text ?? ''}`));
  }

  /**
   * Reads on from `to=`, and consumes nothing unless this is a header. Where a header is `expected`, one that the
   * token limit cuts is still framing.
   */
  private *readAddress(expected: boolean): Reading<boolean> {
    const { input } = this;
    const recipient = yield* input.takeWhile(/^[\w.-]*/);
    const constraint = (yield* input.takes(' constrain=')) ? yield* input.takeWhile(/^[\w-]*/) : undefined;
    const wellFormed = isRecipient(recipient) && (constraint === undefined || isName(constraint));
    if (wellFormed && (yield* input.takes(this.message))) {
      this.beginMessage(recipient);
      return true;
    }
    if (expected && (yield* input.atEnd())) return true;
    input.unread(constraint === undefined ? recipient : `${recipient} constrain=${constraint}`);
    return false;
  }
}

export const museFraming: Framing = {
  name: 'Muse Glimmer messages',
  style: messageStyle,
  read: (input, context) => new MessageReader(input, context).read(),

  grammar(plan) {
    const { rules, markerOf, calls, parallel } = plan;
    const closer = markerOf('<|eom|>');
    const next = [token(markerOf('<|start|>')), literal('assistant')];
    const header = (recipient: string) => [literal(` to=${recipient}`), token(markerOf('<|message|>'))];
    const call = rules.add(
      (calls?.each ?? []).map(({ name, rule }) => [
        ...header(isRecipient(name) && name !== 'self' ? name : 'tool'),
        rule,
      ]),
    );
    const callMessages = parallel ? rules.series(call, [token(closer), ...next]) : call;
    return rules.recursive((turn) => [
      [...header('self'), rules.textThrough(closer), ...next, turn],
      [...header('user'), visibleRule(plan, [{ marker: closer, rule: rules.add([[...next, turn]]) }])],
      [callMessages],
    ]);
  },

  reasoningEnd: (toAnswer) => `<|eom|><|start|>assistant${toAnswer ? ' to=user<|message|>' : ''}`,

  effortVariables: (effort) => ({ reasoning_strength: effort === 'none' || effort === 'minimal' ? 'low' : effort }),
};
