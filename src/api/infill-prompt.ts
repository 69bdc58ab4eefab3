/** The prompt with which a model fills in the middle of a text. It has the tokens that llama-server would give it. */
import type { InfillTokens } from '../../proto/generated/worker.js';
import { ContextExceeded, unsupportedParameter } from '../turn/errors.js';
import type { PartedPrompt } from '../turn/plan.js';
import type { TurnService } from '../turn/service.js';
import { type TextToEncode, tokenize } from './worker-calls.js';

/** The default batch of llama-server, to which it cuts the text around the cursor. */
const WINDOW_TOKENS = 2048;
const REPLY_TOKENS = 128;

export interface Infill {
  prefix: string;
  /** The line before the cursor. It is encoded apart from the prefix, so typing changes none of the prefix's tokens. */
  typed?: string;
  suffix: string;
  /** Parts of other files. */
  extras?: { filename: string; text: string }[];
}

export interface InfillPrompt extends PartedPrompt {
  /** The context had no room for all extras. */
  lostExtras: boolean;
}

type Encoded = Record<'bos' | 'extras' | 'prefix' | 'typed' | 'suffix', number[]>;

const lastOf = (ids: number[], count: number): number[] => ids.slice(Math.max(0, ids.length - Math.max(0, count)));

/** With the three tokens that mark its parts. */
const lengthOf = (parts: Partial<Encoded>): number => Object.values(parts).reduce((sum, ids) => sum + ids.length, 3);

/** A number is a token, and a text is encoded by itself. */
function extrasOf({ extras = [] }: Infill, { repository, separator }: InfillTokens): (number | string)[] {
  const heading = (name: string): (number | string)[] => (separator === undefined ? [] : [separator, `${name}\n`]);
  return [
    ...(repository === undefined ? [] : [repository, 'myproject\n']),
    ...extras.flatMap(({ filename, text }) =>
      separator === undefined ? ['\n\n--- snippet ---\n\n', text] : [...heading(filename), text],
    ),
    ...heading('filename'),
  ];
}

async function encode(
  service: TurnService,
  infill: Infill,
  tokens: InfillTokens,
  param: string,
  signal: AbortSignal,
): Promise<Encoded> {
  const extras = extrasOf(infill, tokens);
  const texts: TextToEncode[] = [
    { text: '', addBos: true },
    { text: infill.prefix },
    { text: infill.typed ?? '', parsesControls: true },
    { text: infill.suffix },
    ...extras.map((each) => ({ text: typeof each === 'string' ? each : '' })),
  ];
  const [bos = [], prefix = [], typed = [], suffix = [], ...rest] = await tokenize(service, texts, param, signal);
  const extraIds = extras.flatMap((each, at) => (typeof each === 'number' ? each : (rest[at] as number[])));
  return { bos, prefix, typed, suffix, extras: extraIds };
}

/** Three quarters of the window go to the prefix, and the extras get what the window leaves of the context. */
function cutToFit({ bos, extras, prefix, typed, suffix }: Encoded, maxContext: number): Encoded {
  const quarter = Math.min(WINDOW_TOKENS, (3 * maxContext) >> 2) >> 2;
  const near = {
    bos,
    prefix: lastOf(prefix, 3 * quarter),
    typed,
    suffix: suffix.slice(0, Math.max(0, quarter - 2 - typed.length)),
  };
  const room = maxContext - 4 * quarter + 2;
  const taken = lengthOf(near) + Math.min(room, extras.length);
  // Room for the reply is made in one step, because each other cut of the extras makes the whole prompt cold.
  const isTight = taken + REPLY_TOKENS > maxContext;
  return { ...near, extras: lastOf(extras, isTight ? room - 2 * REPLY_TOKENS : room) };
}

/** `param` is the field that asked for it. Without `cuts`, a prompt that is too long is refused. */
export async function infillPrompt(
  service: TurnService,
  infill: Infill,
  { param, cuts, signal }: { param: string; cuts: boolean; signal: AbortSignal },
): Promise<InfillPrompt> {
  const { infill: tokens, addedTokens, maxContext } = service.facts;
  if (!tokens) {
    throw unsupportedParameter(param, `${param} needs a model with fill-in-the-middle tokens, and this one has none.`);
  }
  const whole = await encode(service, infill, tokens, param, signal);
  const kept = cuts ? cutToFit(whole, maxContext) : whole;
  const { bos, extras, prefix, typed, suffix } = kept;
  const length = lengthOf(kept);
  if (length >= maxContext) {
    const message = `This model's maximum context length is ${maxContext} tokens, and the prompt has ${length}.`;
    throw new ContextExceeded(message, 'prompt', length);
  }
  // No control token belongs in a file. The infill tokens are listed too, since some vocabularies do not mark them.
  const stops = [...Object.values(tokens), ...addedTokens.flatMap(({ id, control }) => (control ? id : []))];
  return {
    parts: [extras, [...bos, tokens.prefix, ...prefix], [...typed, tokens.suffix, ...suffix, tokens.middle]],
    stopTokens: { ids: stops.filter((id) => id !== undefined) },
    lostExtras: extras.length < whole.extras.length,
  };
}
