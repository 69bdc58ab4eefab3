/** The three ways in which a tiny Gemma sees. */
import { type Drawing, ending, layerNorms, type Names } from './drawing.js';

export type Sight = 'clamped tower' | 'standardised tower' | 'no tower' | 'siglip';

const textWidth = 128;
/** Heads of the real size, and a feed-forward width that is not whole blocks, as the real one is not. */
const tower = { layers: 2, width: 288, ffnWidth: 80, heads: 4, patch: 4 };
const siglip = { layers: 2, width: 64, ffnWidth: 96, heads: 2, patch: 4, side: 72, merge: 3 };
const plain = { patch: 8, width: 96 };
const tableEntries = 216;

/** The converter puts a patch's channel first. */
const channelFirst = (side: number) => (at: number) => {
  const within = at % (3 * side ** 2);
  return at - within + 3 * (within % side ** 2) + Math.floor(within / side ** 2);
};

function drawTower(drawing: Drawing, isClamped: boolean) {
  const { layers, width, ffnWidth, heads, patch } = tower;
  const start = 'model.vision_tower.';
  const patchShape = drawing.format === 'gguf' ? [width, 3, patch, patch] : [width, 3 * patch ** 2];
  drawing.add(
    [`${start}patch_embedder.input_proj.weight`, 'v.patch_embd.weight'],
    patchShape,
    0.3,
    0,
    channelFirst(patch),
  );
  drawing.add(
    [`${start}patch_embedder.position_embedding_table`, 'v.position_embd.weight'],
    [2, tableEntries, width],
    0.5,
  );
  for (let layer = 0; layer < layers; layer++) {
    const names = (folder: string, gguf: string): Names => [
      `${start}encoder.layers.${layer}.${folder}`,
      `v.blk.${layer}.${gguf}`,
    ];
    const linear = (folder: string, gguf: string, outputs = width, inputs = width) => {
      drawing.matrix(names(`${folder}.linear`, gguf), outputs, inputs);
      const size = folder === 'self_attn.o_proj' ? 0.5 : 1.5;
      for (const bound of isClamped ? ['input_min', 'input_max', 'output_min', 'output_max'] : []) {
        const shape = drawing.format === 'gguf' ? [1] : [];
        drawing.add(ending(names(folder, gguf), bound), shape, size / 5, bound.endsWith('min') ? -size : size);
      }
    };
    for (const [at, gguf] of ['ln1', 'attn_post_norm', 'ln2', 'ffn_post_norm'].entries()) {
      drawing.gain(names(layerNorms[at], gguf), width);
    }
    for (const x of 'qkvo') linear(`self_attn.${x}_proj`, x === 'o' ? 'attn_out' : `attn_${x}`);
    for (const x of 'qk') drawing.gain(names(`self_attn.${x}_norm`, `attn_${x}_norm`), width / heads, 0.45);
    for (const x of ['gate', 'up']) linear(`mlp.${x}_proj`, `ffn_${x}`, ffnWidth);
    linear('mlp.down_proj', 'ffn_down', width, ffnWidth);
  }
  if (!isClamped) drawing.add([`${start}std_bias`, 'v.std_bias'], [width], 10);
  if (!isClamped) drawing.add([`${start}std_scale`, 'v.std_scale'], [width], 0.02, 0.1);
  return width;
}

function drawWithoutTower(drawing: Drawing) {
  const { width } = plain;
  const side = 3 * plain.patch;
  const values = 3 * side ** 2;
  const names = (folder: string, gguf: string): Names => [`model.vision_embedder.${folder}`, `v.${gguf}`];
  drawing.layerNorm(names('patch_ln1', 'patch_norm.1'), values, channelFirst(side));
  drawing.add(names('patch_dense.weight', 'patch_embd.weight'), [width, values], 0.03, 0, channelFirst(side));
  drawing.add(names('patch_dense.bias', 'patch_embd.bias'), [width], 0.3);
  drawing.layerNorm(names('patch_ln2', 'patch_norm.2'), width);
  const shape = drawing.format === 'gguf' ? [2, tableEntries, width] : [tableEntries, 2, width];
  const axisFirst = (at: number) => {
    const row = Math.floor(at / width);
    return (2 * (row % tableEntries) + Math.floor(row / tableEntries)) * width + (at % width);
  };
  drawing.add(names('pos_embedding', 'position_embd.weight'), shape, 0.5, 0, axisFirst);
  drawing.layerNorm(names('pos_norm', 'patch_norm.3'), width);
  // The converter refuses such a model unless it also hears.
  if (drawing.format === 'folder') drawing.matrix(['model.embed_audio.embedding_projection', ''], textWidth, 32);
  return width;
}

function drawSiglip(drawing: Drawing) {
  const { layers, width, ffnWidth, patch, side } = siglip;
  const names = (folder: string, gguf: string): Names => [`vision_tower.vision_model.${folder}`, `v.${gguf}`];
  drawing.add(names('embeddings.patch_embedding.weight', 'patch_embd.weight'), [width, 3, patch, patch], 0.3);
  drawing.add(names('embeddings.patch_embedding.bias', 'patch_embd.bias'), [width], 0.3);
  drawing.add(names('embeddings.position_embedding.weight', 'position_embd.weight'), [(side / patch) ** 2, width], 0.7);
  for (let layer = 0; layer < layers; layer++) {
    const own = (folder: string, gguf: string) => names(`encoder.layers.${layer}.${folder}`, `blk.${layer}.${gguf}`);
    const linear = (both: Names, outputs = width, inputs = width) => {
      drawing.matrix(both, outputs, inputs);
      drawing.add(ending(both, 'bias'), [outputs], 0.3);
    };
    for (const n of [1, 2]) drawing.layerNorm(own(`layer_norm${n}`, `ln${n}`), width);
    for (const x of ['q', 'k', 'v', 'out']) linear(own(`self_attn.${x}_proj`, `attn_${x}`));
    linear(own('mlp.fc1', 'ffn_up'), ffnWidth);
    linear(own('mlp.fc2', 'ffn_down'), width, ffnWidth);
  }
  drawing.layerNorm(names('post_layernorm', 'post_ln'), width);
  drawing.gain(['multi_modal_projector.mm_soft_emb_norm', 'mm.soft_emb_norm'], width);
  drawing.add(
    ['multi_modal_projector.mm_input_projection_weight', 'mm.input_projection.weight'],
    [width, textWidth],
    0.2,
  );
}

export function drawSight(drawing: Drawing, sight: Sight) {
  if (sight === 'siglip') return drawSiglip(drawing);
  const width = sight === 'no tower' ? drawWithoutTower(drawing) : drawTower(drawing, sight === 'clamped tower');
  drawing.matrix(['model.embed_vision.embedding_projection', 'mm.input_projection'], textWidth, width);
}

/** The keys of `config.json`, and those of the image processor. */
export function sightConfig(sight: Sight) {
  const { layers, width, ffnWidth, heads, patch } = sight === 'siglip' ? siglip : tower;
  const sizes = {
    num_hidden_layers: layers,
    hidden_size: width,
    intermediate_size: ffnWidth,
    num_attention_heads: heads,
    patch_size: patch,
  };
  if (sight === 'siglip') {
    const { side, merge } = siglip;
    const halves = [0.5, 0.5, 0.5];
    const tokens = (side / patch / merge) ** 2;
    return {
      config: {
        mm_tokens_per_image: tokens,
        vision_config: { ...sizes, model_type: 'siglip_vision_model', image_size: side, vision_use_head: false },
      },
      processor: {
        image_mean: halves,
        image_std: halves,
        size: { height: side, width: side },
        image_seq_length: tokens,
      },
    };
  }
  const own =
    sight === 'no tower'
      ? {
          patch_size: plain.patch,
          mm_embed_dim: plain.width,
          output_proj_dims: plain.width,
          mm_posemb_size: tableEntries,
        }
      : {
          ...sizes,
          num_key_value_heads: heads,
          head_dim: width / heads,
          position_embedding_size: tableEntries,
          use_clipped_linears: sight === 'clamped tower',
          standardize: sight !== 'clamped tower',
        };
  return {
    config: {
      vision_config: { ...own, pooling_kernel_size: 3 },
      ...(sight === 'no tower' && { audio_config: { audio_embed_dim: 32 } }),
    },
    processor: { image_mean: [0, 0, 0], image_std: [1, 1, 1], max_soft_tokens: 70, patch_size: own.patch_size },
  };
}

export function projectorKeys(sight: Sight) {
  const { layers, width, ffnWidth, heads, patch } = sight === 'siglip' ? siglip : tower;
  return {
    'general.architecture': 'clip',
    'clip.vision.projector_type': { siglip: 'gemma3', 'no tower': 'gemma4uv' }[sight] ?? 'gemma4v',
    'clip.vision.block_count': layers,
    'clip.vision.embedding_length': width,
    'clip.vision.feed_forward_length': ffnWidth,
    'clip.vision.attention.head_count': heads,
    'clip.vision.attention.layer_norm_epsilon': 1e-6,
    'clip.vision.patch_size': patch,
    'clip.vision.image_size': siglip.side,
    ...(sight === 'siglip'
      ? { 'clip.vision.projector.scale_factor': siglip.merge }
      : { 'clip.vision.image_mean': [0, 0, 0] }),
  };
}
