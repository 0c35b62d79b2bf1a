"""A preset's training step and inference beside PyTorch's, on the same weights and bases.

The step is the trainer's own, at a learning rate of zero, so that the weights, LDARNet's boundaries and
the experts' loads stay as they are. Inference takes the first of its micro-batches.
"""

import functools
import gc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from benchmarks.contest import Contender, Contest, Start, Trial
from benchmarks.pieces import INFERENCE, OURS, TRAINING
from jaxdna import presets
from jaxdna.checkpoints.variables import initialise
from jaxdna.compiling import COMPILER_OPTIONS
from jaxdna.data.masking import Batch
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import run_windows
from jaxdna.tasks.windows import Window
from jaxdna_kernels.backends import gpu
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.step import make_step, new_state

# The chance that a base repeats the last. After masking, one position in four does.
REPEATS = 0.3


def masked_bases(module: MaskedModel, batch: int, length: int) -> Batch:
    rng = np.random.default_rng(0)
    moves = rng.choice(4, (batch, length), p=[REPEATS, *[(1 - REPEATS) / 3] * 3])
    ids = np.array(module.tokenizer.base_ids, np.int32)[moves.cumsum(axis=1) % 4]
    return module.masking.corrupt(ids, module.tokenizer, rng)


def random_weights(module: MaskedModel, key: jax.Array) -> PyTree:
    """LDARNet's are set to begin a chunk wherever a token repeats, which is as often as a trained model does.

    Left random, its router would sit near its threshold, where rounding moves boundaries.
    """
    variables = initialise(module.config, key)
    if module.config.architecture == "ldarnet":
        params, tokens = (
            variables["params"],
            np.array([*module.tokenizer.base_ids[:4], module.tokenizer.mask_id]),
        )
        width = module.config.widths[0]
        # Any two corners of a simplex point away from each other, and a key opposes its own query.
        corners = np.linalg.qr(np.random.default_rng(0).standard_normal((width, len(tokens))))[0].T
        corners = (4 * width**0.5 * (corners - corners.mean(axis=0))).astype(np.float32)
        params["embedding"]["embedding"] = params["embedding"]["embedding"].at[tokens].set(corners)
        params["backbone"]["router"]["key"]["kernel"] *= -1
    return variables


class Drawing:
    """Random arrays that take no memory until they are called for, and are the same in every process."""

    def __init__(self, function: Callable[[jax.Array], PyTree]) -> None:
        self.key = jax.random.key(0, impl="rbg")
        # On a CPU, optimising the generators' code would take longer than running it.
        options = COMPILER_OPTIONS if gpu() else {"xla_backend_optimization_level": 0}
        self.compiled = jax.jit(function).lower(self.key).compile(options)
        self.out_info = self.compiled.out_info

    def __call__(self) -> PyTree:
        return self.compiled(self.key)


def our_training(module: MaskedModel, batch: Batch, micro_batches: int) -> Start:
    draw = Drawing(lambda key: new_state(module, random_weights(module, key)))
    arguments = jax.device_put((batch, np.float32(0)))
    step = make_step(module, OptimizerConfig(), micro_batches).lower(draw.out_info, *arguments).compile()

    def start() -> Trial:
        state = draw()

        def run() -> Any:
            nonlocal state
            state, metrics = step(state, *arguments)
            return metrics.loss, metrics.gradient_norm

        return Trial(run)

    return start


def _logits(module: MaskedModel, variables: PyTree, ids: jax.Array, labels: jax.Array) -> jax.Array:
    return module.apply(variables, ids).logits


def as_jobs_do(module: MaskedModel, draw: Drawing, ids: np.ndarray) -> Trial:
    """From NumPy to NumPy through the jobs' own batching, which shares the rows among a CPU's cores."""
    variables, windows = draw(), [Window(row, row, len(row)) for row in ids]
    return Trial(
        lambda: np.stack(
            [row[: window.bases] for window, row in run_windows(_logits, module, variables, windows)]
        )
    )


def our_inference(module: MaskedModel, draw: Drawing, batch: Batch) -> Start:
    ids = jnp.asarray(batch["ids"])
    logits = jax.jit(lambda variables, ids: _logits(module, variables, ids, ids))
    compiled = logits.lower(draw.out_info, ids).compile(COMPILER_OPTIONS)
    return lambda: Trial(functools.partial(compiled, draw(), ids))


def peer(module: MaskedModel, weights: Callable[[], dict], batches: list[Batch], **choices: Any) -> Contender:
    def prepare(name: str) -> Start:
        import torch

        from benchmarks.peers import models, steps

        parts, training = models.Parts(**choices), name == TRAINING
        tensors = jax.tree.map(lambda x: torch.tensor(x, device="cuda" if gpu() else "cpu").long(), batches)

        def fresh(job: Callable[..., Callable[[], Any]], inputs: list) -> Callable[[], Any]:
            model = models.build(module.config, weights(), inputs[0]["ids"].shape[1], parts, training)
            return job(model, parts, inputs)

        if gpu():
            with steps.forgetting_activations():
                fresh(steps.gradients if training else steps.inference, tensors[:1])()
            gc.collect()
            torch.cuda.empty_cache()
        return lambda: Trial(fresh(steps.training_step if training else steps.inference, tensors))

    return prepare


def peer_choices(architecture: str) -> dict[str, dict[str, Any]]:
    """Each peer's `peers.models.Parts`."""
    chunk = 256 if gpu() else 64
    choices = {"PyTorch eager": {"chunk": chunk}, "PyTorch compiled": {"chunk": chunk, "compiled": True}}
    if architecture == "hybridmoe" and gpu():
        return {"PyTorch, the card's recipe": {"card_recipe": True}} | choices
    if architecture == "ldarnet" and not gpu():
        return choices | {"PyTorch eager, our scan": {}}
    return choices


def contest(preset: str, batch: int, length: int, micro_batches: int = 1) -> Contest:
    sections = presets.read(preset)
    config = presets.model_config(sections["model"], preset)
    module = architecture(config.architecture)(config)
    trained = module.clone(execution=Execution(**sections.get("execution", {})))
    bases = masked_bases(module, micro_batches * batch, length)
    parts = [{key: np.split(x, micro_batches)[i] for key, x in bases.items()} for i in range(micro_batches)]
    drawing = functools.cache(lambda: Drawing(functools.partial(random_weights, module)))

    @functools.cache
    def torch_weights() -> dict:
        from benchmarks.peers.models import state_dict

        return state_dict(config, jax.device_get(drawing()()), "cuda" if gpu() else "cpu")

    def ours(name: str) -> Start:
        if name == TRAINING:
            return our_training(trained, bases, micro_batches)
        return our_inference(module, drawing(), parts[0])

    def in_a_job(name: str) -> Start | None:
        return (
            functools.partial(as_jobs_do, module, drawing(), parts[0]["ids"]) if name == INFERENCE else None
        )

    own = {OURS: ours} if gpu() else {OURS: ours, f"{OURS}, as a job": in_a_job}
    peers = {
        name: peer(module, torch_weights, parts, **choices)
        for name, choices in peer_choices(config.architecture).items()
    }
    flops = batch * length * module.flops_per_base(length, {})
    passes = {TRAINING: 3 * micro_batches * flops, INFERENCE: flops}
    return Contest(own | peers, passes, 5e-2 if gpu() else 1e-3)
