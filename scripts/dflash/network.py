"""A DFlash draft in the form that training needs: many blocks of a sequence in one pass."""

import torch
from torch import nn
from torch.nn import functional


def rotate(heads, positions, theta):
    """`heads` is [batch, row, head, size]. Pairs are (j, j + size / 2)."""
    half = heads.shape[-1] // 2
    angles = (positions[..., None] * theta ** (-torch.arange(half) / half))[:, :, None]
    first, second = heads[..., :half], heads[..., half:]
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, self.size, self.theta = config["hidden_size"], config["head_dim"], config["rope_theta"]
        queries, keys = config["num_attention_heads"] * self.size, config["num_key_value_heads"] * self.size
        self.q_proj = nn.Linear(width, queries, bias=False)
        self.k_proj = nn.Linear(width, keys, bias=False)
        self.v_proj = nn.Linear(width, keys, bias=False)
        self.o_proj = nn.Linear(queries, width, bias=False)
        self.q_norm = nn.RMSNorm(self.size, config["rms_norm_eps"])
        self.k_norm = nn.RMSNorm(self.size, config["rms_norm_eps"])

    def forward(self, rows, context, positions, visible):
        def split(values):
            return values.float().unflatten(-1, (-1, self.size))

        seen = torch.cat([context, rows], 1)
        queries = rotate(self.q_norm(split(self.q_proj(rows))), positions[:, context.shape[1] :], self.theta)
        keys = rotate(self.k_norm(split(self.k_proj(seen))), positions, self.theta)
        inputs = (part.transpose(1, 2) for part in (queries, keys, split(self.v_proj(seen))))
        attended = functional.scaled_dot_product_attention(*inputs, visible[:, None], enable_gqa=True)
        return self.o_proj(attended.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, rows):
        return self.down_proj(functional.silu(self.gate_proj(rows)) * self.up_proj(rows))


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.mlp = FeedForward(config["hidden_size"], config["intermediate_size"])

    def forward(self, rows, context, positions, visible):
        rows = rows + self.self_attn(self.input_layernorm(rows), context, positions, visible)
        return rows + self.mlp(self.post_attention_layernorm(rows))


class Draft(nn.Module):
    """Its attributes spell z-lab's tensor names."""

    def __init__(self, config):
        super().__init__()
        width, taps = config["hidden_size"], config["dflash_config"]["target_layer_ids"]
        self.fc = nn.Linear(len(taps) * width, width, bias=False)
        self.hidden_norm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, features, blocks, anchors):
        """`blocks` is [batch, anchor, row, width] of embeddings, and so is the result."""
        batch, count, size, _ = blocks.shape
        context_positions = torch.arange(features.shape[1])
        block_positions = (anchors[..., None] + torch.arange(size)).flatten(1)
        positions = torch.cat([context_positions.expand(batch, -1), block_positions], 1)
        # The anchor's own features would give the first answer away.
        sees_context = context_positions < anchors.repeat_interleave(size, 1)[..., None]
        block_of = torch.arange(count).repeat_interleave(size)
        visible = torch.cat([sees_context, (block_of[:, None] == block_of).expand(batch, -1, -1)], -1)
        context, rows = self.hidden_norm(self.fc(features).float()), blocks.flatten(1, 2)
        for layer in self.layers:
            rows = layer(rows, context, positions, visible)
        return self.norm(rows).unflatten(1, (count, size))
