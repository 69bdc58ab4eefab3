import { expect, it } from 'vitest';
import { serveCommand } from '../../src/cli/serve.js';

function parsed(line: string) {
  const command = serveCommand()
    .exitOverride()
    .configureOutput({ outputError: () => {} });
  command.parseOptions(line.split(' '));
  return command.opts();
}

it.each([
  ['--quantize Q8_0 --kv-type F16 --device CPU', { quantize: 'q8_0', kvType: 'f16', device: 'cpu' }],
  ['--max-context 32k --chunk-tokens 2K', { maxContext: 32_768, chunkTokens: 2048 }],
  ['--max-context 1M --max-image-tokens 99', { maxContext: 1_048_576, maxImageTokens: 99 }],
  ['--gpu-memory 24GiB,12gb --no-spill', { gpuMemory: [24 * 2 ** 30, 12e9], spill: false }],
])('%s is taken', (line, settings) => {
  expect(parsed(line)).toMatchObject(settings);
});

it.each([
  ['--quantize Q5_0', 'q8_0, q4_0, none'],
  ['--max-context k', 'such as 4096 or 4k'],
  ['--max-context 32kb', 'such as 4096 or 4k'],
  ['--temperature -1', 'from 0 to 2'],
  ['--max-tokens 0', 'from 1 to'],
  ['--chat-template-kwargs {a:1}', 'a JSON object'],
  ['--chat-template-kwargs [1]', 'a JSON object'],
  ['--chat-template-kwargs {"tools":[]}', 'cannot set tools'],
  ['--chunk-tokens 9k', 'from 1 to 8192'],
  ...['16', '16GiB,', '16,5GiB', '0GiB', '80%'].map((text) => [`--gpu-memory ${text}`, 'a size for each card']),
])('%s is refused', (line, cause) => {
  expect(() => parsed(line)).toThrow(cause);
});
