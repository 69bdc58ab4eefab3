/** Finds a layer's tensors under the names that most families give them. */
import type { ModelSource } from './family.js';
import type { Linear, Norm } from './spec.js';
import type { TensorTable } from './tensor-table.js';

const safetensorsNames = {
  embedding: 'model.embed_tokens',
  finalNorm: 'model.norm',
  head: 'lm_head',
  layers: 'model.layers',
  attentionNorm: 'input_layernorm',
  fusedQkv: 'self_attn.qkv_proj',
  query: 'self_attn.q_proj',
  key: 'self_attn.k_proj',
  value: 'self_attn.v_proj',
  queryNorm: 'self_attn.q_norm',
  keyNorm: 'self_attn.k_norm',
  output: 'self_attn.o_proj',
  ffnNorm: 'post_attention_layernorm',
  gate: 'mlp.gate_proj',
  up: 'mlp.up_proj',
  down: 'mlp.down_proj',
};

export type Part = keyof typeof safetensorsNames;

export const namesByFormat: Record<ModelSource['format'], Record<Part, string>> = {
  safetensors: safetensorsNames,
  gguf: {
    embedding: 'token_embd',
    finalNorm: 'output_norm',
    head: 'output',
    layers: 'blk',
    attentionNorm: 'attn_norm',
    fusedQkv: 'attn_qkv',
    query: 'attn_q',
    key: 'attn_k',
    value: 'attn_v',
    queryNorm: 'attn_q_norm',
    keyNorm: 'attn_k_norm',
    output: 'attn_output',
    ffnNorm: 'ffn_norm',
    gate: 'ffn_gate',
    up: 'ffn_up',
    down: 'ffn_down',
  },
};

export type Names = Record<Part, string>;

/** Beside a vision tower, the text model's names start in one of two ways, by the release of transformers. */
export function textModelNames(tensors: TensorTable): Partial<Names> & Pick<Names, 'head'> {
  const start = ['language_model.model.', 'model.language_model.'].find((one) => tensors.has(`${one}norm.weight`));
  const head = tensors.has('language_model.lm_head.weight') ? 'language_model.lm_head' : 'lm_head';
  return {
    head,
    ...(start && { embedding: `${start}embed_tokens`, finalNorm: `${start}norm`, layers: `${start}layers` }),
  };
}

export class LayerTensors {
  /** It starts the name of each of the layer's tensors. */
  readonly prefix: string;

  constructor(
    readonly table: TensorTable,
    private readonly names: Names,
    readonly index: number,
    readonly epsilon: number,
    private readonly hasCentredGains: boolean = false,
  ) {
    this.prefix = `${names.layers}.${index}.`;
  }

  has(part: Part): boolean {
    return this.table.has(`${this.prefix}${this.names[part]}.weight`);
  }

  linear(part: Part, inputs: number, outputs: number, needsBias: boolean = false): Linear {
    return this.table.linear(this.prefix + this.names[part], inputs, outputs, needsBias);
  }

  norm(part: Part, length: number): Norm {
    return this.normNamed(this.names[part], length);
  }

  /** For a norm that only some families have. */
  normNamed(name: string, length: number): Norm {
    return this.table.norm(this.prefix + name, length, this.epsilon, this.hasCentredGains);
  }
}
