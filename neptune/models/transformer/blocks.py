"""The transformer's blocks."""

from torch import Tensor, nn
from torch.nn import functional

from neptune.models.transformer.config import TransformerConfig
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
        return self.after_attention(tokens, segments.attend(self.before_attention(tokens)))

    def before_attention(self, tokens: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(tokens)).unflatten(1, (3, self.heads, -1))

    def after_attention(self, tokens: Tensor, mixed: Tensor) -> Tensor:
        tokens = tokens + self.dropout(self.attention_out(mixed.flatten(1)))
        hidden = self.dropout(functional.gelu(self.mlp_in(self.mlp_norm(tokens))))
        return tokens + self.dropout(self.mlp_out(hidden))

    def start_as_identity(self) -> None:
        for parameter in (*self.attention_out.parameters(), *self.mlp_out.parameters()):
            nn.init.zeros_(parameter)
