"""The expert layer inside a whole model: rows sorted by expert, then a loop or torch's grouped matmul."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jaxdna.torch_models.experts import MixtureOfExperts


class SortedExperts(nn.Module):
    def __init__(self, layer: MixtureOfExperts, grouped: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.gate, self.shared_experts = layer.gate, layer.shared_experts
        self.grouped, self.dtype = grouped, dtype
        gate_up = [torch.cat([each.gate_proj.weight, each.up_proj.weight]).detach() for each in layer.experts]
        down = [each.down_proj.weight.detach() for each in layer.experts]
        # The loop wants a parameter for each expert: the gradient of a slice fills a whole stack with zeros.
        self.gate_up, self.down = (
            nn.Parameter(torch.stack(matrices)) if grouped else nn.ParameterList(matrices)
            for matrices in (gate_up, down)
        )

    def forward(self, x: Tensor, valid: None) -> Tensor:
        chosen, weights = self.gate.choose(self.gate(x))
        x, choices = x.to(self.dtype), chosen.flatten()
        order = choices.argsort()
        loads = (choices[:, None] == torch.arange(len(self.down), device=x.device)).sum(0)
        rows = x.flatten(0, 1).index_select(0, order // chosen.shape[-1])
        rows = self.all_at_once(rows, loads) if self.grouped else self.one_by_one(rows, loads)
        rows = torch.empty_like(rows).index_copy(0, order, rows).unflatten(0, chosen.shape)
        return (rows * weights[..., None].to(self.dtype)).sum(-2, dtype=self.dtype) + self.shared_experts(x)

    def all_at_once(self, rows: Tensor, loads: Tensor) -> Tensor:
        ends = loads.cumsum(0, dtype=torch.int32)
        gate, up = F.grouped_mm(rows, self.gate_up.to(self.dtype).mT, offs=ends).chunk(2, -1)
        return F.grouped_mm(F.silu(gate) * up, self.down.to(self.dtype).mT, offs=ends)

    # The loads change with every batch, so a compiled graph would never be used twice.
    @torch.compiler.disable
    def one_by_one(self, rows: Tensor, loads: Tensor) -> Tensor:
        outputs = []
        for part, gate_up, down in zip(rows.split(loads.tolist()), self.gate_up, self.down, strict=True):
            gate, up = F.linear(part, gate_up).chunk(2, -1)
            outputs.append(F.linear(F.silu(gate) * up, down))
        return torch.cat(outputs)
