/** An assistant with random weights for a tiny Gemma 4. */
import { encodeGguf, encodeSafetensors, type StoredTensor } from '../tiny/encode.js';
import { encodeFloats } from '../tiny/values.js';
import { Drawing, type Format, layerNorms, type Names } from './drawing.js';
import { ggufKeys, layersOf, type TinyGemma, textConfig } from './index.js';
import { gemmaTokens } from './tokenizer.js';

const [width, ffnWidth] = [64, 96];

/** The target's heads in three layers, with none of what an assistant may not have. */
const shapeFor = ({ type, headSize, keysAsValues }: TinyGemma): TinyGemma => ({
  type,
  headSize,
  keysAsValues,
  layers: 'llg',
});

function draw(target: TinyGemma, format: Format) {
  const { hidden_size: targetWidth, num_attention_heads: heads } = textConfig(target);
  const drawing = new Drawing(format, 7);
  drawing.add(['model.embed_tokens.weight', 'token_embd.weight'], [gemmaTokens.length, width], 2 / Math.sqrt(width));
  drawing.gain(['model.norm', 'output_norm'], width);
  drawing.matrix(['pre_projection', 'nextn.pre_projection'], width, 2 * targetWidth);
  drawing.matrix(['post_projection', 'nextn.post_projection'], targetWidth, width);
  for (const [index, { headSize }] of layersOf(shapeFor(target)).entries()) {
    const names = (folder: string, gguf: string): Names => [`model.layers.${index}.${folder}`, `blk.${index}.${gguf}`];
    for (const [at, gguf] of ['attn_norm', 'post_attention_norm', 'ffn_norm', 'post_ffw_norm'].entries()) {
      drawing.gain(names(layerNorms[at], gguf), width);
    }
    drawing.matrix(names('self_attn.q_proj', 'attn_q'), heads * headSize, width);
    drawing.matrix(names('self_attn.o_proj', 'attn_output'), width, heads * headSize);
    drawing.gain(names('self_attn.q_norm', 'attn_q_norm'), headSize, 1.5 / Math.sqrt(headSize));
    for (const x of ['gate', 'up']) drawing.matrix(names(`mlp.${x}_proj`, `ffn_${x}`), ffnWidth, width);
    drawing.matrix(names('mlp.down_proj', 'ffn_down'), width, ffnWidth);
    drawing.add(names('layer_scalar', 'layer_output_scale.weight'), [1], 0.15, 0.8);
  }
  return { drawing, targetWidth };
}

/** The files by name. Like those of the two small models, it has clusters for its head. */
export function tinyAssistantFolder(target: TinyGemma) {
  const { drawing, targetWidth } = draw(target, 'folder');
  drawing.matrix(['masked_embedding.centroids', ''], 1, width);
  const ordering = {
    type: 'I64',
    shape: [gemmaTokens.length],
    data: Buffer.from(BigInt64Array.from(gemmaTokens.keys(), BigInt).buffer),
  };
  const config = {
    architectures: [target.type === 'gemma4' ? 'Gemma4AssistantForCausalLM' : 'Gemma4UnifiedAssistantForCausalLM'],
    model_type: `${target.type}_assistant`,
    backbone_hidden_size: targetWidth,
    use_ordered_embeddings: true,
    num_centroids: 1,
    centroid_intermediate_top_k: 1,
    text_config: {
      ...textConfig(shapeFor(target)),
      hidden_size: width,
      intermediate_size: ffnWidth,
      num_kv_shared_layers: 3,
      use_double_wide_mlp: false,
      ...(target.type === 'gemma4' && { vocab_size_per_layer_input: 0 }),
    },
  };
  const tensors = [...drawing.tensors, { name: 'masked_embedding.token_ordering', ...ordering }];
  return { 'config.json': config, 'model.safetensors': encodeSafetensors(tensors) };
}

export function tinyAssistantGguf(target: TinyGemma, others: StoredTensor[] = []) {
  const { drawing, targetWidth } = draw(target, 'gguf');
  const pairs = target.headSize ?? 64;
  const divisors = Float32Array.from({ length: pairs }, (_, pair) => (pair < pairs / 4 ? 1 : 1e30));
  const rope = { name: 'rope_freqs.weight', type: 'F32', shape: [pairs], data: encodeFloats(divisors, 'F32') };
  const keys = {
    ...ggufKeys(shapeFor(target)),
    embedding_length: width,
    embedding_length_out: targetWidth,
    feed_forward_length: ffnWidth,
    'attention.shared_kv_layers': 3,
  };
  const metadata = {
    'general.architecture': 'gemma4-assistant',
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`gemma4-assistant.${key}`, value])),
  };
  return encodeGguf({ metadata, tensors: [...drawing.tensors, rope, ...others] });
}
