/** Tiny vision models with random weights: as a folder, or as a GGUF model with its projector. */
import { encodeGguf, encodeSafetensors, type StoredTensor } from './tiny/encode.js';
import { tinyConfig, tinyFolder, tinyFolderTensors, tinyGguf } from './tiny/network.js';
import { tinyTokenizerJson, tinyTokens } from './tiny/tokenizer.js';
import { encodeFloats, randomFloats } from './tiny/values.js';

export type VisionKind = 'smolvlm' | 'muse' | 'qwen';
type Format = 'folder' | 'gguf';

const textWidth = 128;
const epsilon = 1e-3;
const parts = (image: string) =>
  `{% for part in message.content %}{{ '${image}' if part.type == 'image' else part.text }}{% endfor %}`;

const chatMlWith = (image: string) =>
  "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}{% if message.content is string %}" +
  `{{ message.content }}{% else %}${parts(image)}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}` +
  "{{ '<|im_start|>assistant\\n' if add_generation_prompt else '' }}";

const kinds = {
  smolvlm: {
    sizes: { layers: 2, width: 64, ffnWidth: 96, heads: 2, patch: 4, side: 8 },
    text: { family: 'llama', tied: false },
    tokens: ['<image>', '<fake_token_around_image>', '<global-img>'],
    // Like the real one, it puts a space before text and none before an image.
    template:
      "{% for message in messages %}{{ message.role + ':' }}{% if message.content is string %}{{ ' ' + message.content }}" +
      `{% else %}{{ ' ' if message.content[0].type == 'text' else '' }}${parts('<image>')}{% endif %}` +
      "{{ '<|im_end|>\\n' }}{% endfor %}{{ 'assistant:' if add_generation_prompt else '' }}",
  },
  muse: {
    // Heads of the real size, and a window that is smaller than any picture.
    sizes: { layers: 5, width: 192, ffnWidth: 64, heads: 2, patch: 14, side: 4 },
    text: { family: 'muse_glimmer' },
    tokens: ['<|patch|>', '<|image_start|>', '<|image_end|>'],
    template: chatMlWith('<|patch|>'),
  },
  qwen: {
    // Heads of the real size, and a feed-forward width that is not whole blocks, as the real one is not.
    sizes: { layers: 2, width: 288, ffnWidth: 80, heads: 4, patch: 16, side: 4 },
    text: { family: 'qwen3_5', mtp: true },
    tokens: ['<|image_pad|>', '<|vision_start|>', '<|vision_end|>'],
    template: chatMlWith('<|vision_start|><|image_pad|><|vision_end|>'),
  },
} as const;

/** As llama.cpp's converter orders the rows of a rotated head. */
function withAdjacentPairs(values: Float32Array, rows: number, headSize: number) {
  const length = values.length / rows;
  return values.map((_, at) => {
    const row = Math.floor(at / length);
    const inHead = row % headSize;
    return values[(row - inHead + (inHead >> 1) + (inHead & 1) * (headSize / 2)) * length + (at % length)];
  });
}

function qwenTower(format: Format) {
  const { layers, width, ffnWidth, patch, side } = kinds.qwen.sizes;
  const tensors: StoredTensor[] = [];
  const put = (name: string, shape: number[], values: Float32Array) =>
    tensors.push({ name, type: 'F32', shape, data: encodeFloats(values, 'F32') });
  const add = ([folder, gguf]: string[], suffix: string, shape: number[], deviation: number, mean = 0) => {
    const values = randomFloats(
      `qwen ${gguf}.${suffix}`,
      shape.reduce((a, b) => a * b),
      deviation,
      mean,
    );
    put(`${format === 'gguf' ? gguf : `model.visual.${folder}`}.${suffix}`, shape, values);
  };
  const affine = (names: string[], outputs: number, inputs?: number) => {
    if (inputs) add(names, 'weight', [outputs, inputs], 1.1 / Math.sqrt(inputs));
    else add(names, 'weight', [outputs], 0.2, 1);
    add(names, 'bias', [outputs], 0.3);
  };
  const frames = randomFloats('qwen frames', width * 6 * patch ** 2, 1 / patch / 2);
  const frame = (which: number) => frames.filter((_, at) => Math.floor(at / patch ** 2) % 2 === which);
  if (format === 'folder') put('model.visual.patch_embed.proj.weight', [width, 3, 2, patch, patch], frames);
  else
    for (const which of [0, 1]) put(`v.patch_embd.weight${which ? '.1' : ''}`, [width, 3, patch, patch], frame(which));
  add(['patch_embed.proj', 'v.patch_embd'], 'bias', [width], 0.3);
  add(['pos_embed', 'v.position_embd'], 'weight', [side ** 2, width], 0.7);
  for (let layer = 0; layer < layers; layer++) {
    const names = (folder: string, gguf: string) => [`blocks.${layer}.${folder}`, `v.blk.${layer}.${gguf}`];
    for (const n of [1, 2]) affine(names(`norm${n}`, `ln${n}`), width);
    affine(names('attn.qkv', 'attn_qkv'), 3 * width, width);
    affine(names('attn.proj', 'attn_out'), width, width);
    affine(names('mlp.linear_fc1', 'ffn_up'), ffnWidth, width);
    affine(names('mlp.linear_fc2', 'ffn_down'), width, ffnWidth);
  }
  affine(['merger.norm', 'v.post_ln'], width);
  affine(['merger.linear_fc1', 'mm.0'], 4 * width, 4 * width);
  affine(['merger.linear_fc2', 'mm.2'], textWidth, 4 * width);
  return tensors;
}

function towerTensors(kind: VisionKind, format: Format) {
  if (kind === 'qwen') return qwenTower(format);
  const { layers, width, ffnWidth, heads, patch, side } = kinds[kind].sizes;
  const isMuse = kind === 'muse';
  const tensors: StoredTensor[] = [];
  const put = ([smolvlm, muse, gguf]: string[], suffix: string, shape: number[], values: Float32Array) => {
    const inFolder = (isMuse ? muse : smolvlm).replace(/^\./, isMuse ? 'vision_tower.' : 'vision_model.');
    const name = `${format === 'gguf' ? gguf : `model.${inFolder}`}.${suffix}`;
    const isReordered = format === 'gguf' && isMuse && /attn_[qk]$/.test(gguf);
    const ordered = isReordered ? withAdjacentPairs(values, shape[0], width / heads) : values;
    tensors.push({ name, type: 'F32', shape, data: encodeFloats(ordered, 'F32') });
  };
  const add = (names: string[], suffix: string, shape: number[], deviation: number, mean = 0) => {
    const count = shape.reduce((a, b) => a * b);
    put(names, suffix, shape, randomFloats(`${kind} ${names[2]}.${suffix}`, count, deviation, mean));
  };
  const matrix = (names: string[], outputs: number, inputs: number) =>
    add(names, 'weight', [outputs, inputs], 1.1 / Math.sqrt(inputs));
  const linear = (names: string[], outputs: number, inputs: number) => {
    matrix(names, outputs, inputs);
    add(names, 'bias', [outputs], 0.3);
  };
  const norm = (names: string[]) => {
    add(names, 'weight', [width], 0.2, 1);
    add(names, 'bias', [width], 0.2);
  };

  const patchNames = ['.embeddings.patch_embedding', '.patch_embedder.patch_embedding', 'v.patch_embd'];
  const values = 3 * patch ** 2;
  if (isMuse) {
    const frames = randomFloats('frames', width * 2 * values, 1 / Math.sqrt(values));
    const sums = new Float32Array(width * values);
    for (const [at, value] of frames.entries()) sums[Math.floor(at / (2 * values)) * values + (at % values)] += value;
    if (format === 'gguf') put(patchNames, 'weight', [width, 3, patch, patch], sums);
    else put(patchNames, 'weight', [width, 2 * values], frames);
    norm(['', '.ln_pre', 'v.pre_ln']);
  } else {
    add(patchNames, 'weight', [width, 3, patch, patch], 2 / Math.sqrt(values));
    add(patchNames, 'bias', [width], 0.3);
  }
  const tableNames = ['.embeddings.position_embedding', '.patch_embedder.position_embedding_table', 'v.position_embd'];
  add(tableNames, 'weight', [side ** 2, width], 0.7);
  for (let layer = 0; layer < layers; layer++) {
    const names = (smolvlm: string, muse: string, gguf: string) => [
      `.encoder.layers.${layer}.${smolvlm}`,
      `.layers.${layer}.${muse}`,
      `v.blk.${layer}.${gguf}`,
    ];
    for (const n of [1, 2]) norm(names(`layer_norm${n}`, `norm${n}`, `ln${n}`));
    for (const x of 'qkv') linear(names(`self_attn.${x}_proj`, `attn.${x}_proj`, `attn_${x}`), width, width);
    linear(names('self_attn.out_proj', 'attn.proj', 'attn_out'), width, width);
    linear(names('mlp.fc1', 'mlp.fc1', 'ffn_up'), ffnWidth, width);
    linear(names('mlp.fc2', 'mlp.fc2', 'ffn_down'), width, ffnWidth);
  }
  norm(['.post_layernorm', '.ln_post', 'v.post_ln']);
  if (isMuse) {
    matrix(['', 'vision_adapter.fc1', 'mm.0'], 96, 4 * width);
    matrix(['', 'vision_adapter.fc2', 'mm.1'], 96, 96);
    matrix(['', 'vision_projection', 'mm.2'], textWidth, 96);
  } else matrix(['connector.modality_projection.proj', '', 'mm.model.fc'], textWidth, 4 * width);
  return tensors;
}

function folderConfig(kind: VisionKind) {
  const { sizes, text } = kinds[kind];
  const shared = { image_token_id: tinyTokens.length, tie_word_embeddings: false };
  const vision = {
    num_hidden_layers: sizes.layers,
    hidden_size: sizes.width,
    intermediate_size: sizes.ffnWidth,
    num_attention_heads: sizes.heads,
    patch_size: sizes.patch,
    layer_norm_eps: epsilon,
  };
  if (kind === 'smolvlm') {
    return {
      ...shared,
      architectures: ['Idefics3ForConditionalGeneration'],
      model_type: 'idefics3',
      scale_factor: 2,
      pad_token_id: 0,
      text_config: tinyConfig(text),
      vision_config: { ...vision, image_size: sizes.side * sizes.patch, hidden_act: 'gelu_pytorch_tanh' },
    };
  }
  if (kind === 'qwen') {
    const { layers: depth, heads: num_heads, side } = sizes;
    const own = {
      depth,
      num_heads,
      num_position_embeddings: side ** 2,
      out_hidden_size: textWidth,
      spatial_merge_size: 2,
    };
    const { hidden_size, intermediate_size, patch_size } = vision;
    return {
      ...tinyConfig(text),
      image_token_id: tinyTokens.length,
      vision_start_token_id: tinyTokens.length + 1,
      vision_end_token_id: tinyTokens.length + 2,
      vision_config: {
        ...own,
        hidden_size,
        intermediate_size,
        patch_size,
        temporal_patch_size: 2,
        deepstack_visual_indexes: [],
      },
    };
  }
  const table = { pos_emb_height: sizes.side, pos_emb_width: sizes.side };
  const rope = { rope_type: 'axial', rope_theta: 10_000 };
  return {
    ...tinyConfig(text),
    ...shared,
    out_hidden_size: 4 * sizes.width,
    projector_hidden_size: 96,
    vision_config: { ...vision, ...table, merge_size: 2, patch_temporal: 2, rope_parameters: rope },
  };
}

/** The files by name. */
export function tinyVisionFolder(kind: VisionKind) {
  const { text, tokens, template, sizes } = kinds[kind];
  const tokenizer = tinyTokenizerJson();
  const [control] = tokenizer.added_tokens;
  tokenizer.added_tokens.push(...tokens.map((content, at) => ({ ...control, id: tinyTokens.length + at, content })));
  const start = kind === 'smolvlm' ? 'model.text_model.' : 'model.';
  const textTensors = tinyFolderTensors(text).map((each) => ({ ...each, name: each.name.replace(/^model\./, start) }));
  const tile = sizes.side * sizes.patch;
  return {
    ...tinyFolder({ ...text, chatTemplate: template }),
    'config.json': folderConfig(kind),
    'tokenizer.json': tokenizer,
    'preprocessor_config.json': {
      image_mean: [0.5, 0.5, 0.5],
      image_std: [0.5, 0.5, 0.5],
      ...(kind === 'smolvlm' && { size: { longest_edge: 3 * tile }, max_image_size: { longest_edge: tile } }),
      ...(kind === 'qwen' && {
        size: { shortest_edge: 65_536, longest_edge: 16_777_216 },
        patch_size: 16,
        merge_size: 2,
      }),
    },
    'model.safetensors': encodeSafetensors([...textTensors, ...towerTensors(kind, 'folder')]),
  };
}

export function tinyProjector(kind: VisionKind, keys: object = {}, alter = (tensors: StoredTensor[]) => tensors) {
  const { layers, width, ffnWidth, heads, patch, side } = kinds[kind].sizes;
  const metadata = {
    'general.architecture': 'clip',
    'clip.vision.block_count': layers,
    'clip.vision.embedding_length': width,
    'clip.vision.feed_forward_length': ffnWidth,
    'clip.vision.attention.head_count': heads,
    'clip.vision.attention.layer_norm_epsilon': epsilon,
    'clip.vision.patch_size': patch,
    'clip.vision.image_size': side * patch,
    ...{
      muse: { 'clip.vision.projector_type': 'muse-glimmer', 'clip.vision.spatial_merge_size': 2 },
      qwen: { 'clip.projector_type': 'qwen3vl_merger', 'clip.vision.attention.layer_norm_epsilon': 1e-6 },
      smolvlm: {
        'clip.projector_type': 'idefics3',
        'clip.vision.projector.scale_factor': 2,
        'clip.vision.preproc_image_size': 3 * side * patch,
      },
    }[kind],
    ...keys,
  };
  return encodeGguf({ metadata, tensors: alter(towerTensors(kind, 'gguf')) });
}

/** The files by name. Their folder can stand for the model. */
export function tinyVisionGgufs(kind: VisionKind) {
  const { text, tokens, template } = kinds[kind];
  const model = tinyGguf({ ...text, chatTemplate: template });
  (model.metadata['tokenizer.ggml.tokens'] as string[]).splice(tinyTokens.length, tokens.length, ...tokens);
  (model.metadata['tokenizer.ggml.token_type'] as number[]).fill(3, tinyTokens.length, tinyTokens.length + 3);
  return { 'tiny-F32.gguf': encodeGguf(model), 'mmproj-tiny-F32.gguf': tinyProjector(kind) };
}
