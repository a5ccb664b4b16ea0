"""The transformer's blocks."""

from torch import Tensor, nn

from neptune.models.transformer.config import TransformerConfig
from neptune.ops.dense import dense
from neptune.ops.segments import Segments


class Block(nn.Module):
    """A pre-norm transformer block. It knows no order and no position: those are in the tokens."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.attention_out = nn.Linear(config.width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.mlp_in = nn.Linear(config.width, config.feed_forward)
        self.mlp_out = nn.Linear(config.feed_forward, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, tokens: Tensor, segments: Segments) -> Tensor:
        return self.after_attention(tokens, segments.attend(self.before_attention(tokens, segments)), segments)

    def before_attention(self, tokens: Tensor, segments: Segments) -> Tensor:
        return dense(self.qkv, tokens, segments, norm=self.attention_norm).unflatten(1, (3, self.heads, -1))

    def after_attention(self, tokens: Tensor, mixed: Tensor, segments: Segments) -> Tensor:
        tokens = self._add(tokens, self.attention_out, mixed.flatten(1), segments)
        hidden = dense(self.mlp_in, tokens, segments, norm=self.mlp_norm, gelu=True)
        return self._add(tokens, self.mlp_out, self.dropout(hidden) if self.training else hidden, segments)

    def _add(self, tokens: Tensor, layer: nn.Linear, inputs: Tensor, segments: Segments) -> Tensor:
        if self.training and self.dropout.p:
            return tokens + self.dropout(dense(layer, inputs, segments))
        return dense(layer, inputs, segments, onto=tokens)

    def start_as_identity(self) -> None:
        for parameter in (*self.attention_out.parameters(), *self.mlp_out.parameters()):
            nn.init.zeros_(parameter)
