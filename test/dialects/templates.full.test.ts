/** Detection, parsing and splicing against the real templates that llama.cpp's source holds. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { describe, expect, test } from 'vitest';
import { pickDialect } from '../../src/dialects/index.js';
import { peerFolder } from '../support/peer.js';
import { book, families, parse } from './support.js';

const peer = peerFolder('the dialects of real templates');

function load(file: string, controls: string[] = []) {
  const template = readFileSync(join(peer as string, 'source/models/templates', `${file}.jinja`), 'utf8');
  const addedTokens = controls.map((text) => ({ text, control: true }));
  return { template, controls, dialect: pickDialect({ template, addedTokens, ignoresTools: false }) };
}

describe.skipIf(!peer)('real templates', () => {
  test.each([
    ['muse-glimmer', 'Muse Glimmer messages, atem calls'],
    ['openai-gpt-oss-120b', 'Harmony channels, harmony calls'],
    ['Qwen-Qwen3-0.6B', 'think tags, hermes calls'],
    ['Qwen-QwQ-32B', 'think tags, hermes calls'],
    ['Qwen-Qwen2.5-7B-Instruct', 'no reasoning, hermes calls'],
    ['NousResearch-Hermes-3-Llama-3.1-8B-tool_use', 'no reasoning, hermes calls'],
    ['ibm-granite-granite-4.0', 'no reasoning, hermes calls'],
    ['Qwen3-Coder', 'no reasoning, qwen calls'],
    ['Qwen3.5-4B', 'think tags, qwen calls'],
    ['NVIDIA-Nemotron-3-Nano-30B-A3B-BF16', 'think tags, qwen calls'],
    ['meta-llama-Llama-3.1-8B-Instruct', 'no reasoning, llama calls'],
    ['meta-llama-Llama-3.2-3B-Instruct', 'no reasoning, llama calls'],
    ['google-gemma-4-31B-it', 'Gemma thoughts, gemma calls'],
    ['GLM-4.6', 'think tags, no calls'],
    ['deepseek-ai-DeepSeek-R1-Distill-Qwen-32B', 'think tags, no calls'],
    ['mistralai-Mistral-Nemo-Instruct-2407', 'no reasoning, mistral calls'],
    ['Mistral-Small-3.2-24B-Instruct-2506', 'no reasoning, mistral calls'],
    ['unsloth-mistral-Devstral-Small-2507', 'no reasoning, mistral calls'],
    ['mistralai-Ministral-3-14B-Reasoning-2512', '[THINK] tags, mistral calls'],
  ])('%s: %s', (file, description) => {
    expect(load(file).dialect.description).toBe(description);
  });

  describe.each([
    ['muse-glimmer', 'muse', '<|start|>assistant', '<|eot|>'],
    ['openai-gpt-oss-120b', 'harmony', '<|start|>assistant', '<|call|>'],
    ['Qwen-Qwen3-0.6B', 'think', '<|im_start|>assistant\n', '<|im_end|>'],
    ['Qwen3-Coder', 'qwen', '<|im_start|>assistant\n', '<|im_end|>'],
    ['Qwen3.5-4B', 'qwen', '<|im_start|>assistant\n', '<|im_end|>'],
    ['meta-llama-Llama-3.1-8B-Instruct', 'llama', '<|start_header_id|>assistant<|end_header_id|>\n\n', '<|eot_id|>'],
    ['google-gemma-4-31B-it', 'gemma', '<|turn>model\n', '<|tool_response>'],
  ])('%s', (file, name, header, stop) => {
    const user = { role: 'user', content: 'Book it.' };
    const result = { role: 'tool', name: 'book', tool_call_id: 'call_1', content: 'Booked.' };
    const args = { nights: 2, room: 'Sea "view" é' };
    const render = (messages: object[], add_generation_prompt = false) =>
      new Template(load(file).template).render({
        messages,
        add_generation_prompt,
        bos_token: '',
        tools: [{ type: 'function', function: { ...book, description: 'Books a room.' } }],
      });

    test('the header is found, and a call that the template writes is parsed', () => {
      const family = load(file, families[name].controls);
      const generationPrompt = render([user], true).slice(render([user]).length);
      expect(family.dialect.splitGenerationPrompt(generationPrompt).header).toBe(header);
      const tool_calls = [{ id: 'call_1', type: 'function', function: { name: 'book', arguments: args } }];
      const prompt = render([user, { role: 'assistant', content: '', tool_calls }, result]);
      const start = prompt.indexOf(header) + header.length;
      const { calls, content } = parse(family, prompt.slice(start, prompt.indexOf(stop, start)));
      expect(calls?.map(([tool, json]) => [tool, JSON.parse(json)])).toEqual([['book', args]]);
      expect(content).toBeUndefined();
    });

    test('a spliced call is closed as the model closed it, and its result follows', () => {
      const { dialect } = load(file);
      const calls = [{ id: 'call_1', name: 'book', arguments: '{}' }];
      const parts = render([user, dialect.spliceStandIn('MARKER', calls), result], true).split('MARKER');
      expect(parts).toHaveLength(2);
      const closing = dialect.spliceRemnants(calls)[0] + stop;
      expect(parts[1].slice(0, closing.length)).toBe(closing);
      expect(parts[1]).toContain('Booked.');
    });
  });
});
