// Loads each checkpoint that a line of its input names, as the worker does, runs a prompt on it, and says how that went.
import { createInterface } from 'node:readline';
import sharp from 'sharp';
import { encodeWithImages } from '../../dist/src/worker/images/prompt.js';
import { loadModel } from '../../dist/src/worker/model.js';

const grey = sharp({ create: { width: 40, height: 30, channels: 3, background: '#789' } });
const image = { encoding: 'base64', data: (await grey.png().toBuffer()).toString('base64') };
const text = { content: { $case: 'templateText', value: '<|im_start|>user\nHello world, é 😀 and the world and the' } };
const defaults = {
  device: 'cpu',
  threads: 2,
  speculate: true,
  draftLength: 3,
  maxImageBytes: 1e6,
  maxImagePixels: 1e6,
};

async function loadAndRun(paths) {
  const heard = new EventTarget();
  const model = await loadModel({ ...defaults, ...paths }, (events) => {
    for (const detail of events) heard.dispatchEvent(new CustomEvent(detail.kind, { detail }));
  });
  const { engine, encoder, images } = model;
  try {
    const segments = images ? [{ content: { $case: 'image', value: image } }, text] : [text];
    const { ids, pictures } = await encodeWithImages(model, { segments, addBos: true }, {});
    return await new Promise((resolve, reject) => {
      const on = (kind, listener) => heard.addEventListener(kind, ({ detail }) => listener(detail));
      on('pixels', ({ id, picture }) =>
        pictures[picture]
          .pixels()
          .then((pixels) => engine.providePixels(id, picture, pixels))
          .catch(reject),
      );
      on('tokens', ({ tokens }) => tokens.map(({ id }) => encoder.vocabulary.bytesOf(id)));
      on('finish', ({ error }) => resolve({ outcome: error ? 'failed' : 'ran', message: error }));
      const sampling = { temperature: 1, topP: 0.9, seed: 1n };
      engine.submit({ id: 1, prompt: ids, pictures, maxTokens: 4, topLogprobs: 2, sampling });
    });
  } finally {
    engine.close();
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const result = await loadAndRun(JSON.parse(line)).catch((error) => {
    const isBug = [TypeError, RangeError, ReferenceError].some((kind) => error instanceof kind);
    return isBug ? { outcome: 'bug', message: error.stack } : { outcome: 'refused', message: error.message };
  });
  console.log(JSON.stringify(result));
}
// An engine whose tokenizer was refused is still open.
process.exit();
