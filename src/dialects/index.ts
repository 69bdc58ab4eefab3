import { gemmaCalls } from './calls/gemma.js';
import { hermesCalls, llamaCalls } from './calls/json.js';
import { mistralCalls } from './calls/mistral.js';
import { atemCalls, qwenCalls } from './calls/xml.js';
import { isConstrained, structuralTag } from './constraint/request.js';
import { isTextFormat } from './constraint/text-formats.js';
import type { Dialect, DialectSource, OutputParser, ParserOptions, ToolParserName } from './contract.js';
import { detectFraming, detectToolParser } from './detect.js';
import { harmonyCalls } from './framings/harmony.js';
import { plainFraming } from './framings/think.js';
import { noCalls } from './parse/bodies.js';
import { Input, type MarkerOf } from './parse/input.js';
import { Reply } from './parse/reply.js';
import type { CallSyntax, Framing } from './parts.js';
import { toolPrompt, withCallsAsText } from './tool-prompt.js';

function syntaxOf(name: ToolParserName, template: string): CallSyntax | undefined {
  const syntaxes: Record<ToolParserName, CallSyntax | undefined> = {
    atem: atemCalls,
    harmony: harmonyCalls,
    hermes: hermesCalls(false),
    qwen: qwenCalls,
    gemma: gemmaCalls,
    llama: llamaCalls,
    mistral: mistralCalls(template),
    none: undefined,
  };
  return syntaxes[name];
}

function openParser(
  framing: Framing,
  syntax: CallSyntax | undefined,
  markerOf: MarkerOf,
  options: ParserOptions,
): OutputParser {
  const { tools, preamble } = options;
  const declared = new Map(tools.map((tool) => [tool.name, tool]));
  const calls = syntax && tools.length > 0 ? syntax.reader(declared, markerOf, options) : noCalls;
  const addressable = syntax === harmonyCalls ? declared : undefined;
  const { style } = framing;
  // Space that a client's grammar asks for is part of the answer.
  const trimming = isTextFormat(options.responseFormat) ? { lead: style.padding, keepsEnd: true } : style.content;
  // Space at the end of the text is trimmed if a call follows.
  const content = calls === noCalls ? trimming : { hold: /\s/, ...trimming };
  const reply = new Reply({ ...style, content });
  const stage = Input.open((input) => framing.read(input, { reply, markerOf, preamble, calls, addressable }));
  return {
    text(text) {
      stage.text(text);
      return reply.drain();
    },
    control(spelling) {
      stage.control(spelling);
      return reply.drain();
    },
    end() {
      stage.end();
      reply.reasoning.endMessage();
      reply.visible.endMessage();
      const { cutCall, declined, writtenIds } = reply;
      return { events: reply.drain(), cutCall, declined, writtenIds };
    },
  };
}

function notesFor({ ignoresTools, toolParser: asked }: DialectSource, picked: ToolParserName): string[] {
  if (asked !== undefined && asked !== picked) {
    return [`--tool-parser ${asked} is not used: the template ignores tools, so the server asks for ${picked} calls`];
  }
  if (asked === undefined && picked === 'none' && !ignoresTools) {
    return ['the template writes calls in an unknown syntax, so they stay text; --tool-parser picks a parser'];
  }
  return [];
}

export function pickDialect(source: DialectSource): Dialect {
  const prompted = source.ignoresTools && source.toolParser !== 'none';
  const named = source.toolParser ?? detectToolParser(source);
  const toolParser = prompted ? 'hermes' : named;
  const syntax = prompted ? hermesCalls(true) : syntaxOf(toolParser, source.template);
  const framing = detectFraming(source, named);
  const controls = new Set(source.addedTokens.filter(({ control }) => control).map(({ text }) => text));
  const markerOf: MarkerOf = (text) => ({ text, control: controls.has(text) });
  const parts = { framing, syntax, markerOf, prompted };
  return {
    description: `${framing.name}, ${syntax ? toolParser : 'no'} calls${prompted ? ' by a tool prompt' : ''}`,
    toolParser,
    notes: notesFor(source, toolParser),
    toolPrompt: prompted ? toolPrompt : undefined,
    oneCallPerMessage: !prompted && (toolParser === 'harmony' || toolParser === 'llama'),
    resultsInCallOrder: toolParser === 'mistral',
    parser: (options) => openParser(framing, syntax, markerOf, options),
    constrains: (request) => isConstrained(request, parts),
    grammar: (request, report = () => {}) =>
      structuralTag(request, request.raw ? { ...parts, framing: plainFraming } : parts, report),
    reasoningEnd: framing.reasoningEnd,
    effortVariables: framing.effortVariables,
    reasoningFields: framing.reasoningFields ?? (({ reasoning }) => ({ reasoning_content: reasoning })),
    withCallsAsText,
    splitGenerationPrompt(generationPrompt) {
      const at = framing.preambleTag === undefined ? -1 : generationPrompt.indexOf(framing.preambleTag);
      const end = at < 0 ? generationPrompt.length : at;
      return { header: generationPrompt.slice(0, end), preamble: generationPrompt.slice(end) };
    },
    spliceStandIn: framing.spliceStandIn ?? ((marker) => ({ role: 'assistant', content: marker })),
    spliceRemnants: framing.spliceRemnants ?? (() => ['']),
    textBehindResult: framing.textBehindResult ?? (() => undefined),
  };
}
