"""Two model families, written in the standard parameterization as a user's would be."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.parameterization import ModelFactory
from heliostat_algorithms.mup_transfer.tasks import Task
from heliostat_base.errors import UsageError


def mlp(width: int, inputs: int, outputs: int, depth: int = 2) -> nn.Module:
    """Build `depth` hidden ReLU layers without biases, at variance 2 / fan-in."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    for number, (fan_in, fan_out) in enumerate(pairwise([inputs, *[width] * depth]), start=1):
        layers[f"layer{number}"] = linear = nn.Linear(fan_in, fan_out, bias=False)
        layers[f"relu{number}"] = nn.ReLU()
        nn.init.kaiming_normal_(linear.weight)
    layers["readout"] = nn.Linear(width, outputs, bias=False)
    return nn.Sequential(layers)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise UsageError(f"The width {width} does not divide into {heads} heads.")
        self.head_dim = width // heads
        self.scaling = self.head_dim**-0.5
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        # Each is [windows, heads, tokens, head_dim].
        query, key, value = self.qkv(states).unflatten(-1, (3, -1, self.head_dim)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=self.scaling)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, states: Tensor) -> Tensor:
        states = states + self.attention(self.attention_norm(states))
        return states + self.down(nn.functional.gelu(self.up(self.mlp_norm(states))))


class Transformer(nn.Module):
    """A causal pre-norm decoder, for windows of up to `inputs` tokens from a vocabulary of `outputs`."""

    def __init__(self, width: int, inputs: int, outputs: int, depth: int = 2, heads: int = 4) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(outputs, width), nn.Embedding(inputs, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.readout = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.readout(self.norm(self.blocks(states)))


def model_factory(config: MupConfig, task: Task) -> ModelFactory:
    ours: dict[str, Callable[..., nn.Module]] = {"mlp": mlp, "transformer": Transformer}
    if config.model in ours:
        inputs = task.validation[0][0][0].numel()
        factory = partial(ours[config.model], **{"inputs": inputs, "outputs": task.outputs} | config.model_args)
    else:
        factory = partial(resolve("model", config.model), **config.model_args)
    try:
        inspect.signature(factory).bind(config.base_width)
    except (TypeError, ValueError):
        raise UsageError(f"{config.model} does not take a width and model_args={config.model_args}.") from None
    return factory
