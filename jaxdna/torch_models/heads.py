"""What transformers' Auto classes load: any of the encoders, bare or under a head."""

import dataclasses
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.loss.loss_utils import ForSequenceClassificationLoss
from transformers.modeling_outputs import MaskedLMOutput, SequenceClassifierOutput, TokenClassifierOutput
from transformers.utils import ModelOutput

from .layers import Embedding, Float32Linear, marked_first, take, zero_padding

IGNORED = -100


class Encoding(NamedTuple):
    """Values at padded positions are finite and meaningless."""

    hidden: Tensor
    states: list[Tensor]
    """The first layer's input, and then each layer's output; empty unless they were asked for."""
    auxiliary_loss: Tensor | float = 0.0

    @property
    def hidden_states(self) -> tuple[Tensor, ...] | None:
        """As in transformers' own models, the final norm's output stands for the last layer's."""
        return (*self.states[:-1], self.hidden) if self.states else None


@dataclasses.dataclass
class EncoderOutput(ModelOutput):
    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    all_hidden_states: dict[str, Tensor] | None = None
    """Each layer's output before any final norm, as `layer.0`, `layer.1`, ..."""


class DnaModel(PreTrainedModel):
    """An architecture builds its layers in `__init__` and runs them in `encode`."""

    supports_gradient_checkpointing = True
    _supports_sdpa = True
    # Trainer then averages the loss over accumulation steps itself.
    accepts_loss_kwargs = False

    def encode(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        """Padding is on the right."""
        raise NotImplementedError

    def get_input_embeddings(self) -> nn.Module:
        return next(module for module in self.modules() if isinstance(module, Embedding))

    def _init_weights(self, module: nn.Module) -> None:
        loaded = all(hasattr(weight, "_is_hf_initialized") for weight in module.parameters(recurse=False))
        if not loaded:
            module.reset_parameters()  # type: ignore[operator]

    def _run(
        self, ids: Tensor, attention_mask: Tensor | None, keep_states: bool | None, options: dict[str, Any]
    ) -> tuple[Encoding, Tensor]:
        """The encoding of a batch with padding anywhere, and where its bases are."""
        for name, value in options.items():
            if name not in ("return_dict", "token_type_ids") and value is not None and value is not False:
                raise ValueError(f"{type(self).__name__} does not support {name}")
        valid = ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()
        if ids.ndim != 2 or valid.shape != ids.shape or not ids.numel():
            raise ValueError(
                "input_ids and attention_mask must both be (batch, length) and not empty, "
                f"but are {tuple(ids.shape)} and {tuple(valid.shape)}"
            )
        keep_states = bool(self.config.output_hidden_states if keep_states is None else keep_states)
        if valid.all():
            return self.encode(ids.long(), None, keep_states), valid
        order = marked_first(valid)
        hidden, states, loss = self.encode(take(ids.long(), order), take(valid, order), keep_states)
        back = order.argsort(dim=1)
        hidden, *states = (take(x, back.to(x.device)) for x in (hidden, *states))
        return Encoding(hidden, states, loss), valid

    def _returned(self, output: ModelOutput, options: dict[str, Any]) -> Any:
        return_dict = options.get("return_dict")
        return (
            output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()
        )


class Bare(DnaModel):
    _keys_to_ignore_on_load_unexpected = [r"^lm_head\.", r"^classifier\."]  # noqa: RUF012

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **options: Any,
    ) -> EncoderOutput:
        """Every layer's states are returned, unless `output_hidden_states` is False."""
        encoding, _ = self._run(input_ids, attention_mask, output_hidden_states is not False, options)
        layers = {f"layer.{i}": state for i, state in enumerate(encoding.states[1:])}
        return self._returned(EncoderOutput(encoding.hidden, encoding.hidden_states, layers or None), options)


class MaskedLM(DnaModel):
    """The loss's softmax covers `config.output_token_ids`; the other logits are never trained."""

    _keys_to_ignore_on_load_unexpected = [r"^classifier\."]  # noqa: RUF012

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config)
        self.lm_head = Float32Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **options: Any,
    ) -> MaskedLMOutput:
        encoding, valid = self._run(input_ids, attention_mask, output_hidden_states, options)
        logits: Any = self.lm_head(encoding.hidden)
        loss: Any = None
        if labels is not None:
            labels = labels.long().masked_fill(~valid, IGNORED).to(logits.device)
            left_out = [i not in self.config.output_token_ids for i in range(self.config.vocab_size)]
            covered = logits.masked_fill(logits.new_tensor(left_out, dtype=torch.bool), -torch.inf)
            total = F.cross_entropy(covered.flatten(0, 1), labels.flatten(), reduction="sum")
            loss = total / (labels != IGNORED).sum().clamp(min=1) + encoding.auxiliary_loss
        states: Any = encoding.hidden_states
        return self._returned(MaskedLMOutput(loss, logits, states), options)


class _Kept(nn.Module):
    """A weight that is saved again but never used or trained."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(shape))


class _Supervised(DnaModel):
    """One linear layer on the final states. `classifier_strand="both"` averages the two strands."""

    def __init__(self, config: PretrainedConfig, inputs: int) -> None:
        super().__init__(config)
        self.classifier = nn.Linear(inputs, config.num_labels)  # type: ignore[arg-type]
        # With it, what Trainer saves is still a whole model to jaxdna.
        self.lm_head = _Kept(config.vocab_size, config.hidden_size)
        self.post_init()

    def _features(self, hidden: Tensor, valid: Tensor) -> Tensor:
        return hidden

    def _logits(
        self, ids: Tensor, attention_mask: Tensor | None, keep_states: bool | None, options: dict[str, Any]
    ) -> tuple[Any, Any, Tensor]:
        """The logits, the hidden states of the strand as given, and where its bases are."""
        encoding, valid = self._run(ids, attention_mask, keep_states, options)
        hidden = encoding.hidden
        features = self._features(hidden, valid.to(hidden.device))
        if getattr(self.config, "classifier_strand", "forward") == "both":
            complement = ids.new_tensor(self.config.complement_token_ids)[ids.long()]
            other = self._run(complement.flip(1), valid.flip(1), False, options)[0].hidden.flip(1)
            features = (features + self._features(other, valid.to(hidden.device))) / 2
        return self.classifier(features.to(hidden.dtype)).float(), encoding.hidden_states, valid


class Classifier(_Supervised):
    """For a sequence's class, several labels or regression. `classifier_pooling` is mean, max or both."""

    def __init__(self, config: PretrainedConfig) -> None:
        pooling = getattr(config, "classifier_pooling", "mean")
        super().__init__(config, config.hidden_size * (2 if pooling == "both" else 1))
        self.pooling = pooling

    def _features(self, hidden: Tensor, valid: Tensor) -> Tensor:
        counts = valid.sum(1, keepdim=True)
        mean = zero_padding(hidden.float(), valid).sum(1) / counts.clamp(min=1)
        if self.pooling == "mean":
            return mean
        largest = (
            hidden.float().masked_fill(~valid[..., None], -torch.inf).amax(1).masked_fill(counts == 0, 0)
        )
        return largest if self.pooling == "max" else torch.cat([mean, largest], dim=-1)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **options: Any,
    ) -> SequenceClassifierOutput:
        logits, states, _ = self._logits(input_ids, attention_mask, output_hidden_states, options)
        loss: Any = None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config)
        return self._returned(SequenceClassifierOutput(loss, logits, states), options)


class BaseClassifier(_Supervised):
    """For each base's class. With `label_groups`, `labels` has a last axis with a class for each group."""

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config, config.hidden_size)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **options: Any,
    ) -> TokenClassifierOutput:
        logits, states, valid = self._logits(input_ids, attention_mask, output_hidden_states, options)
        loss: Any = None
        if labels is not None:
            groups = logits.split(getattr(self.config, "label_groups", None) or logits.shape[-1], dim=-1)
            labels = labels.long().reshape(*valid.shape, -1).masked_fill(~valid[..., None], IGNORED)
            loss = sum(_group_loss(*pair) for pair in zip(groups, labels.unbind(-1), strict=True))
        return self._returned(TokenClassifierOutput(loss, logits, states), options)


def _group_loss(logits: Tensor, labels: Tensor) -> Tensor:
    # A group of one is a sigmoid, which is a softmax against zero.
    logits, labels = F.pad(logits, (int(logits.shape[-1] == 1), 0)), labels.to(logits.device)
    total = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
    return total / (labels != IGNORED).sum().clamp(min=1)
