/** Tools and calls as text, for templates that leave them out. */
import type { PastCall, ToolPrompt } from './contract.js';
import { parseOrUndefined } from './parse/json.js';

/** Valid JSON on one line, spaced as Python writes it. Numbers and the order of keys stay as they are. */
function spaced(json: string): string {
  let result = '';
  let inString = false;
  for (const [piece] of json.matchAll(/\\.|["\s,:]|[^\\"\s,:]+/gs)) {
    if (piece === '"') inString = !inString;
    if (inString || piece === '"') result += piece;
    else result += piece === ',' || piece === ':' ? `${piece} ` : piece.trim();
  }
  return result;
}

function callText(call: PastCall): string {
  const written = call.arguments.trim() || '{}';
  const json = parseOrUndefined(written) === undefined ? written : spaced(written);
  return `{"name": ${JSON.stringify(call.name)}, "arguments": ${json}}`;
}

/** A past message as a model with Hermes's syntax writes it: a block for each call. */
export function withCallsAsText(content: string, calls: readonly PastCall[]): string {
  return [content, ...calls.map((call) => `<tool_call>\n${callText(call)}\n</tool_call>`)].filter(Boolean).join('\n');
}

/** For templates that ignore tools, in the form that SmolLM2-1.7B-Instruct was trained on. */
export const toolPrompt: ToolPrompt = {
  instructions(tools) {
    const list = tools.map(
      ({ name, description, parameters, json }) =>
        json ?? JSON.stringify({ type: 'function', function: { name, description, parameters } }),
    );
    // It names no other tag: shown one for results, the model wraps its calls in it.
    return [
      'You can call these functions:',
      `<tools>${spaced(`[${list.join(',')}]`)}</tools>`,
      '',
      'If you need no function, answer in plain text. To call functions, reply in exactly this form:',
      '<tool_call>[',
      '{"name": "function_name", "arguments": {"parameter": "value"}}',
      ']</tool_call>',
    ].join('\n');
  },

  calls: (content, calls) =>
    `${content === '' ? '' : `${content}\n`}<tool_call>[${calls.map(callText).join(', ')}]</tool_call>`,

  results: (results) => results.map(({ name, text }) => `${name} returned:\n${text}`).join('\n\n'),
};
