import { readFileSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';

/** The tiny model with hundreds of gigabytes of weights, in a sparse file. */
function writeHugeModel(folder: string) {
  const [small, huge] = [384, 2 ** 18];
  const read = (name: string) => readFileSync(join(tinyModel({ width: small, ffnWidth: small, layers: 4 }), name));
  const weights = read('model.safetensors');
  const { __metadata__, ...tensors } = JSON.parse(weights.subarray(8, 8 + weights.readUInt32LE()).toString());
  let end = 0;
  for (const tensor of Object.values(tensors)) {
    tensor.shape = tensor.shape.map((size) => (size === small ? huge : size));
    const bytes = tensor.shape.reduce((a, b) => a * b, tensor.dtype === 'F32' ? 4 : 2);
    tensor.data_offsets = [end, end + bytes];
    end += bytes;
  }
  const header = Buffer.from(`${'\0'.repeat(8)}${JSON.stringify(tensors)}`);
  header.writeUInt32LE(header.length - 8);
  writeFiles(folder, {
    'config.json': { ...JSON.parse(read('config.json').toString()), hidden_size: huge, intermediate_size: huge },
    'tokenizer.json': read('tokenizer.json'),
    'model.safetensors': header,
  });
  truncateSync(join(folder, 'model.safetensors'), header.length + end);
}

it('refuses a model that is too large for memory in one line', async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  writeHugeModel(folder.path);
  expect(await launch(['serve', folder.path, '--port', '0', '--device', 'cpu']).exited).toEqual({
    status: 1,
    stdout: [],
    stderr: [expect.stringMatching(/^rekindle: the model does not fit in memory.*of weights/)],
  });
});
