/**
 * The time to build the prompt of an agent's long history, and a digest by which two builds can be compared.
 * `node dist/bench/long-history.js TEMPLATE.jinja... [--calls 1000,3000] [--answer-every 0] [--rounds 5]`
 */
import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import type { Conversation, Message } from '../src/turn/conversation.js';
import { messageOf } from '../src/turn/errors.js';
import { type JsonObject, readValidJson } from '../src/turn/json.js';
import { PromptBuilder } from '../src/turn/prompt/builder.js';

const { values: flags, positionals: files } = parseArgs({
  allowPositionals: true,
  options: {
    calls: { type: 'string', default: '1000,3000' },
    'answer-every': { type: 'string', default: '0' },
    rounds: { type: 'string', default: '5' },
  },
});

const parameters = { type: 'object', properties: { path: { type: 'string', description: 'The file.' } } };
const tool = { type: 'function', function: { name: 'read', description: 'Reads a file.', parameters } };

function history(calls: number): Conversation {
  const messages: Message[] = [{ role: 'user', content: 'Read the project.' }];
  for (let call = 1; call <= calls; call++) {
    const id = `call_${call}`;
    const read = { id, name: 'read', arguments: `{"path": "src/${call}.ts"}` };
    messages.push({ role: 'assistant', content: '', reasoning: `File ${call} is next.`, calls: [read] });
    messages.push({ role: 'tool', callId: id, content: `export const value = ${call};\n`.repeat(4) });
    if (call % Number(flags['answer-every']) !== 0) continue;
    messages.push(
      { role: 'assistant', content: 'Done.', reasoning: '', calls: [] },
      { role: 'user', content: 'Go on.' },
    );
  }
  return {
    messages,
    tools: [{ name: 'read', strict: false, declaration: readValidJson(JSON.stringify(tool)) as JsonObject }],
    toolChoice: { mode: 'auto' },
    parallelCalls: true,
    returnReasoning: true,
    templateVariables: new Map(),
  };
}

function measure(builder: PromptBuilder, conversation: Conversation): string {
  let digest = '';
  const times = Array.from({ length: Number(flags.rounds) }, () => {
    const start = performance.now();
    const { parts } = builder.build({ conversation, date: 0, splices: new Map() });
    const ms = performance.now() - start;
    digest = hash('sha256', JSON.stringify(parts)).slice(0, 12);
    return ms;
  });
  const figures = [times[0], times.toSorted((a, b) => a - b)[times.length >> 1]];
  return `${figures.map((ms) => ms?.toFixed(0).padStart(9)).join(' ')}  ${digest}`;
}

console.log('calls  first ms median ms  prompt        template');
for (const file of files) {
  const template = readFileSync(file, 'utf8');
  try {
    const builder = new PromptBuilder({ template, addedTokens: [], bosToken: '<s>', eosToken: '</s>', think: true });
    for (const calls of flags.calls.split(',')) {
      console.log(`${calls.padStart(5)} ${measure(builder, history(Number(calls)))}  ${basename(file)}`);
    }
  } catch (error) {
    console.log(`${basename(file)} fails: ${messageOf(error)}`);
  }
}
