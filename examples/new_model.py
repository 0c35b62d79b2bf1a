"""A new architecture from jaxdna's layers, trained by jaxdna's loop: BiMamba-2, then routed experts.

    python examples/new_model.py OUT [STEPS]

Nothing here mentions devices. The run uses all of them, and resumes if it is started again.
"""

import sys
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp

import jaxdna
from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.layers.execution import Execution
from jaxdna.layers.experts import ExpertsConfig, MixtureOfExperts
from jaxdna.layers.linear import Embedding, Linear
from jaxdna.layers.mamba import BiMamba
from jaxdna.layers.norms import Norm
from jaxdna.layers.padding import left_align
from jaxdna.layers.repeat import repeat
from jaxdna.models import register
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput
from jaxdna_kernels.segments import PADDING
from jaxdna_train import pretrain


class MambaMoEConfig(ModelConfig):
    architecture: Literal["mamba-moe"] = "mamba-moe"
    context: int = 64
    layers: int = 2
    width: int = 32
    experts: ExpertsConfig = ExpertsConfig(hidden_width=32, routed=4, groups=1, kept_groups=1)


class Block(nn.Module):
    config: MambaMoEConfig
    execution: Execution
    keep_output: bool

    @nn.compact
    def __call__(self, x, valid):
        mix = BiMamba(self.execution, state_size=16, head_width=32, std=0.1, output_std=0.1)
        x += mix(Norm(1e-5)(x), jnp.where(valid, 0, PADDING)).astype(x.dtype)
        update, _ = MixtureOfExperts(self.config.experts, self.execution)(Norm(1e-5)(x), valid)
        x += update.astype(x.dtype)
        return x, x if self.keep_output else None


@register
class MambaMoE(MaskedModel):
    config_type = MambaMoEConfig
    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    @nn.compact
    def __call__(self, ids, *, keep_layers=False):
        config, vocabulary = self.config, self.tokenizer.vocabulary_size
        ids, restore = left_align(ids, self.tokenizer.pad_id)
        x, valid = Embedding(vocabulary, config.width, std=0.5)(ids), ids != self.tokenizer.pad_id
        block = Block(config, self.execution, keep_layers, parent=None)
        x, layers = repeat(self, "blocks", block, config.layers, self.execution, x, valid)
        hidden = restore(Norm(1e-5)(x))
        return ModelOutput(
            logits=Linear(vocabulary, Execution(dtype="float32"))(hidden),
            hidden=hidden,
            layers={f"layer.{i}": restore(x) for i, x in enumerate(layers if keep_layers else ())},
            statistics={},
            routing={},
        )

    @nn.nowrap
    def flops_per_base(self, length, report):
        """The matmuls alone, which is near enough for the log's MFU."""
        config = self.config
        return config.layers * (12 * config.width**2 + config.experts.flops_per_base(config.width))


if __name__ == "__main__":
    settings = {
        "model": {"architecture": "mamba-moe"},
        "optimizer": {"steps": int(sys.argv[2]) if len(sys.argv) > 2 else 300, "learning_rate": 5e-3},
        "log": {"held_out_bases": 16384},
    }
    # With no `data`, the run reads the E. coli genome that comes with jaxdna.
    result = pretrain(settings, sys.argv[1])
    print(f"loss {result['loss']:.4f}")
    print(f"embedding {jaxdna.load(sys.argv[1]).embed('ACGTTGCA').shape}")
