import { randomUUID } from 'node:crypto';
import type { Dialect, DialectSource, ReasoningEffort, ToolParserName, ToolPrompt } from '../../dialects/contract.js';
import { pickDialect } from '../../dialects/index.js';
import type { Conversation, Message, Splice } from '../conversation.js';
import { type JsonObject, jsonObject } from '../json.js';
import type { ChatTemplate, RenderInput } from '../template/chat-template.js';
import { generatedMark, hasMarks, type PromptPart, splitAtMarks, withoutMarks } from '../template/marks.js';
import { toolDeclarations } from '../tools.js';
import { nearestEffort } from './effort.js';
import type { Entry } from './entries.js';
import { asParts, type ImagePlace, markImages, renderWithImages } from './images.js';
import { mendTools } from './mend-tools.js';
import { coveredText, type Shaping, shapeMessages, templateFields } from './shape.js';
import { frameMarkers, type SplicePoint } from './splice.js';
import { withoutFillers } from './stand-ins.js';
import { generationPromptOf, openTemplate, probeTemplate, rendersWith, type TemplateTraits } from './traits.js';

export interface TemplateSetup {
  template: string;
  /** The variant for requests with tools. */
  toolTemplate?: string;
  bosToken: string;
  eosToken: string;
  addedTokens: { text: string; control: boolean }[];
  toolParser?: ToolParserName;
  /** False makes `enable_thinking` false unless a request says otherwise. */
  think: boolean;
  /** What the template writes for an image. */
  imagePlaceholder?: string;
}

export interface PromptRequest {
  conversation: Conversation;
  date: number;
  /** The assistant turns, counted from 0, whose generated ids are on record. The ids themselves are not needed here. */
  splices: Map<number, Omit<Splice, 'ids'>>;
  images?: ImagePlace[];
  maxSteps?: number;
}

export interface BuiltPrompt {
  parts: PromptPart[];
  preamble: string;
}

interface Variant {
  template: ChatTemplate;
  traits: TemplateTraits;
  header: string;
}

/** Undefined if the last header is a past message's, because a variable has changed the generation prompt. */
function textBehindHeader(rendered: string, header: string): string | undefined {
  const start = rendered.lastIndexOf(header);
  const text = rendered.slice(start + header.length);
  return start < 0 || hasMarks(text) ? undefined : text;
}

/** Schemas are mended only where the template throws on them, so all others reach the model as they were sent. */
function renderMending(template: ChatTemplate, input: RenderInput): string {
  try {
    return template.render(input);
  } catch (error) {
    const { variables, maxSteps } = input;
    const mended =
      input.tools && mendTools(input.tools, (tools) => rendersWith(template, { tools, variables, maxSteps }));
    if (!mended) throw error;
    return template.render({ ...input, tools: mended });
  }
}

/** Turns a conversation into the parts of a prompt. The result depends on the order alone. */
export class PromptBuilder {
  readonly dialectSource: DialectSource;
  /** Why the template fails on the plainest conversation. */
  readonly failure: string | undefined;
  private readonly dialect: Dialect;
  private readonly toolText: ToolPrompt;
  private readonly plain: Variant;
  private readonly forTools: Variant;

  constructor(private readonly setup: TemplateSetup) {
    const control = setup.addedTokens.filter((token) => token.control).map((token) => token.text);
    const load = (source: string): Omit<Variant, 'header'> => {
      const template = openTemplate(source, { bos: setup.bosToken, eos: setup.eosToken, control });
      return { template, traits: probeTemplate(template) };
    };
    const plain = load(setup.template);
    const forTools = setup.toolTemplate ? load(setup.toolTemplate) : plain;
    this.failure = plain.traits.failure;
    this.dialectSource = {
      template: setup.template + (setup.toolTemplate ?? ''),
      addedTokens: setup.addedTokens,
      ignoresTools: forTools.traits.ignoresTools,
      toolParser: setup.toolParser,
      spacesReplies: plain.traits.spacesReplies,
    };
    this.dialect = pickDialect(this.dialectSource);
    const prompted = pickDialect({ template: '', addedTokens: [], ignoresTools: true });
    this.toolText = prompted.toolPrompt as ToolPrompt;
    const header = this.failure ? '' : this.dialect.splitGenerationPrompt(generationPromptOf(plain.template)).header;
    this.plain = { ...plain, header };
    this.forTools = { ...forTools, header };
  }

  build(request: PromptRequest): BuiltPrompt {
    const { replyStart } = request.conversation;
    if (replyStart !== undefined) return this.continueReply(request, replyStart);
    return this.render(request) ?? (this.render({ ...request, splices: new Map() }) as BuiltPrompt);
  }

  /** Renders one more reply, so that the template frames it as visible text, and ends the prompt inside it. */
  private continueReply(request: PromptRequest, replyStart: string): BuiltPrompt {
    const placeholder = randomUUID();
    const reasoning = request.conversation.replyReasoning ?? '';
    const reply: Message = { role: 'assistant', content: placeholder, reasoning, calls: [] };
    const messages = [...request.conversation.messages, reply];
    const { parts } = this.build({
      ...request,
      conversation: { ...request.conversation, messages, replyStart: undefined },
    });
    for (const [at, part] of parts.entries()) {
      if (part.kind !== 'template' || !part.text.includes(placeholder)) continue;
      const opening = { ...part, text: part.text.slice(0, part.text.indexOf(placeholder)) };
      return { parts: [...parts.slice(0, at), opening, { kind: 'literal', text: replyStart }], preamble: '' };
    }
    throw new Error('it leaves out the last assistant message');
  }

  /** Undefined if the template does not let the splices through. */
  private render({ conversation, date, splices, images = [], maxSteps }: PromptRequest): BuiltPrompt | undefined {
    const { toolChoice } = conversation;
    const tools = conversation.tools.filter((tool) => !tool.hidden);
    const { template, traits, header } = tools.length > 0 ? this.forTools : this.plain;
    const offersTools = tools.length > 0 && toolChoice.mode !== 'none';
    const instructions = offersTools ? this.dialect.toolPrompt?.instructions(toolDeclarations(tools)) : undefined;

    const preambles = new Map<string, string>();
    const marked = markImages((index) => conversation.messages[index]?.content ?? '', images);
    let turns = 0;
    const numbered = conversation.messages.map((message, index): Entry => {
      const splice = message.role === 'assistant' ? splices.get(turns++) : undefined;
      if (!splice) return { ...message, index, content: marked.get(index) ?? message.content };
      const marker = generatedMark(turns - 1);
      preambles.set(marker, splice.preamble);
      return { ...message, index, marker, writtenIds: splice.writtenIds };
    });
    const shaping: Shaping = { traits, dialect: this.dialect, toolText: this.toolText, instructions };
    const entries = shapeMessages(numbered, shaping);
    const lacksHeaderBehind = (entry: Entry | undefined): boolean =>
      entry?.role === 'tool' && !traits.promptsAfterResult;

    const variables = this.variablesFor(conversation, template);
    const fieldsOf = (entry: Entry, inParts: boolean): JsonObject => {
      const fields = templateFields(entry, shaping);
      return inParts && entry.role !== 'assistant' ? fields.set('content', asParts(entry.content)) : fields;
    };
    const write = (inParts: boolean): string =>
      renderMending(template, {
        messages: entries.map((entry) => ({ fields: fieldsOf(entry, inParts), index: entry.index })),
        tools: tools.length > 0 && !traits.ignoresTools ? tools.map((tool) => tool.declaration) : undefined,
        variables,
        generationPrompt: true,
        date,
        maxSteps,
      });
    const { imagePlaceholder } = this.setup;
    let rendered =
      imagePlaceholder && images.length > 0 ? renderWithImages(write, imagePlaceholder, images.length) : write(false);
    if (traits.standInFrames) rendered = withoutFillers(rendered, traits.standInFrames);
    const inTurn = entries.at(-1)?.role === 'tool' ? this.dialect.textBehindResult(rendered) : undefined;
    if (inTurn === undefined && lacksHeaderBehind(entries.at(-1))) rendered += generationPromptOf(template, variables);
    const preamble =
      (inTurn && withoutMarks(inTurn)) ??
      textBehindHeader(rendered, header) ??
      this.dialect.splitGenerationPrompt(generationPromptOf(template, variables)).preamble;

    const points = entries.flatMap((entry, at): SplicePoint[] => {
      if (entry.role !== 'assistant' || !entry.marker) return [];
      const point = {
        marker: entry.marker,
        messageIndex: entry.index,
        preamble: preambles.get(entry.marker) ?? '',
        covered: coveredText(entry, shaping),
        addsHeader: lacksHeaderBehind(entries[at - 1]),
      };
      return [point];
    });
    const framed = frameMarkers(rendered, header, points, (text) => this.dialect.textBehindResult(text) !== undefined);
    if (framed === undefined) return undefined;
    const parts = splitAtMarks(framed);
    const markers = parts.filter((part) => part.kind === 'generated').length;
    return markers === points.length ? { parts, preamble } : undefined;
  }

  private variablesFor({ reasoningEffort, templateVariables }: Conversation, template: ChatTemplate): JsonObject {
    const wanted = reasoningEffort === 'max' ? 'xhigh' : reasoningEffort;
    const variablesOf = (effort: ReasoningEffort): JsonObject => jsonObject(this.dialect.effortVariables(effort));
    const effort = wanted && nearestEffort(wanted, (each) => rendersWith(template, { variables: variablesOf(each) }));
    const defaults = jsonObject({ enable_thinking: this.setup.think ? undefined : false });
    return new Map([...defaults, ...(effort ? variablesOf(effort) : []), ...templateVariables]);
  }
}
