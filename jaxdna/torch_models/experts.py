"""DeepSeek-V3's mixture of experts: a group-limited sigmoid router, routed experts and shared ones."""

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig

from .layers import Float32Linear, GatedFeedForward


class Router(Float32Linear):
    """The bias takes part only in the choice, and training in PyTorch leaves it as it is."""

    e_score_correction_bias: Tensor

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config.hidden_size, config.n_routed_experts, config.initializer_range)
        self.config = config
        self.register_buffer("e_score_correction_bias", torch.zeros(self.out_features, dtype=torch.float32))

    def choose(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts and their weights."""
        config, scores = self.config, logits.sigmoid()
        merit = (scores.detach() + self.e_score_correction_bias.to(scores)).unflatten(
            -1, (config.n_group, -1)
        )
        group_merit = merit.topk(2).values.sum(-1)
        dropped = torch.ones_like(group_merit, dtype=torch.bool)
        dropped = dropped.scatter(-1, group_merit.topk(config.topk_group).indices, False)
        merit = merit.masked_fill(dropped[..., None], -torch.inf).flatten(-2)
        chosen = merit.topk(config.num_experts_per_tok).indices
        weights = scores.gather(-1, chosen)
        if config.norm_topk_prob:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return chosen, config.routed_scaling_factor * weights


class MixtureOfExperts(nn.Module):
    """No token is dropped, however uneven the load."""

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()

        def expert(count: int) -> GatedFeedForward:
            std = config.initializer_range
            return GatedFeedForward(config.hidden_size, count * config.moe_intermediate_size, std, std)

        self.gate = Router(config)
        self.experts = nn.ModuleList(expert(1) for _ in range(config.n_routed_experts))
        self.shared_experts = expert(config.n_shared_experts) if config.n_shared_experts else None

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        chosen, weights = self.gate.choose(self.gate(x))
        if valid is not None:
            chosen = chosen.masked_fill(~valid[..., None], len(self.experts))
        y = (self._run_experts(x.flatten(0, 1), chosen) * weights[..., None]).sum(-2)
        return y if self.shared_experts is None else y + self.shared_experts(x)

    # The experts' loads change with every batch, so a compiled graph would never be used twice.
    @torch.compiler.disable
    def _run_experts(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        """Each choice's output. Sorting by expert gives each one a single matrix of tokens."""
        order = chosen.flatten().argsort(stable=True)
        loads = chosen.flatten().bincount(minlength=len(self.experts) + 1).tolist()
        *parts, padding = tokens[order // chosen.shape[-1]].split(loads)
        outputs = [expert(part) for expert, part in zip(self.experts, parts, strict=True)]
        by_expert = torch.cat([*outputs, outputs[0].new_zeros(padding.shape)])
        return torch.empty_like(by_expert).index_copy(0, order, by_expert).unflatten(0, chosen.shape)
