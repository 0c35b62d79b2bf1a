"""One run: training with one seed on one fold, and keeping what did best on validation data."""

import dataclasses
import itertools
import math
import time
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.data.datasets import Dataset, Split
from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.models.head import TASK_HEAD, Head, HeadConfig
from jaxdna.parallel import make_mesh, place, place_batch
from jaxdna.progress import ProgressBar
from jaxdna.tasks.head_logits import head_logits
from jaxdna.tasks.logits import LONGEST_PASS
from jaxdna.tasks.task_metrics import deciding_metric, merit, task_metrics
from jaxdna_train.allocator import keeping_freed_memory
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.finetuning import lora
from jaxdna_train.finetuning.batches import batches, padded_lengths, training_rows
from jaxdna_train.finetuning.config import FinetuneConfig
from jaxdna_train.finetuning.objective import Tuned
from jaxdna_train.finetuning.trainer import State, bytes_per_base, shared_trainer
from jaxdna_train.memory import free_bytes
from jaxdna_train.optimizer import learning_rates

_PLATEAU = 3
_LAST_RATE = 0.02


class Run:
    def __init__(self, model: Model, dataset: Dataset, config: FinetuneConfig, seed: int) -> None:
        self.module, self.dataset, self.config, self.seed = model.module, dataset, config, seed
        self.metric = deciding_metric(dataset.task, config.metric)
        self.variables = jax.device_get(model.variables)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))
        strand: Any = "both" if config.reverse_complement else "forward"
        self.head = HeadConfig(task=dataset.task, labels=dataset.labels, pool=config.pool, strand=strand)

        # Every fold has the same examples in these two splits together, and so the same shapes.
        lengths = [len(text) for split in (dataset.train, dataset.dev) for text in split.sequences]
        self.context = _context(model.config.context, dataset, max(lengths))
        self.stops = padded_lengths(np.minimum(lengths, self.context).tolist())
        self.rows = training_rows(dataset.train, dataset.task, self.context)
        self.centre, self.scale = np.zeros(1), np.ones(1)
        if dataset.task == "regression":
            self.centre, spread = np.nanmean(self.rows.targets, axis=0), np.nanstd(self.rows.targets, axis=0)
            self.scale = np.where(spread > 0, spread, 1)
            self.rows = Split(self.rows.sequences, (self.rows.targets - self.centre) / self.scale)

        wanted = {"remat": config.remat, "unroll": config.unrolls(self.parameters)}
        faster_or_leaner = {name: True for name, chosen in wanted.items() if chosen}
        module = self.module.clone(execution=self.module.execution.model_copy(update=faster_or_leaner))
        self.tuned = Tuned(
            module, dataset.task, config.pool, config.dropout, config.head_rate, config.as_pretrained
        )
        mesh = make_mesh(config.mesh, self.variables, jax.local_devices())
        self.trainer = shared_trainer(self.tuned, config.weight_decay, config.average, config.lora > 0, mesh)

    def fit(self, name: str, progress: ProgressBar) -> tuple[Model, dict[str, Any]]:
        """The best model and the run's report. Only then is the test split looked at."""
        started, steps = time.monotonic(), self.config.total_steps(len(self.rows), self.parameters)
        with progress(name, steps, 0) as advance:
            model, history = self._train(steps, advance)
        best = max(history, key=lambda entry: merit(entry["dev"], self.metric))
        report = {"name": name, "steps": history[-1]["step"], "best_step": best["step"], "dev": best["dev"]}
        if self.dataset.test:
            report["test"] = self._score(model, self.dataset.test)
        # Prediction passes as much at once as training did.
        module = self.module.clone(config=self.module.config.model_copy(update={"context": self.context}))
        report |= {"seconds": round(time.monotonic() - started, 1), "history": history}
        return dataclasses.replace(model, module=module), report

    def _train(self, steps: int, advance: Any) -> tuple[Model, list[dict[str, Any]]]:
        config, trainer, rng = self.config, self.trainer, np.random.default_rng(self.seed)
        added = {TASK_HEAD: Head.random(self.head, self.variables, self.seed).params}
        added |= lora.new_factors(self.variables["params"], config.lora, rng) if config.lora else {}
        state = trainer.begin({**self.variables, "params": {**self.variables["params"], **added}})
        stream, key = batches(self.module, self.rows, self.stops, config, rng), jax.random.key(self.seed)
        rates, fillers = self._rates(steps), self.tuned.objective.fillers(self.module)
        micro_batches, step_bytes = self._micro_batches()
        history: list[dict[str, Any]] = []
        best, stale, losses = None, 0, 0.0
        with keeping_freed_memory(step_bytes):
            for first, last in itertools.pairwise(self._evaluation_steps(steps)):
                for rate, batch in zip(rates[first:last], stream, strict=False):
                    step = trainer.step(micro_batches[batch["ids"].shape[1]])
                    rows = batch if trainer.mesh.size == 1 else place_batch(batch, trainer.mesh, fillers)
                    state = step(state, rows, rate, key)
                    advance()
                if int(state.training.skipped_in_a_row) >= min(last - first, 10):
                    raise UserError(f"the loss is not finite at step {last:,}; lower the learning rate")
                model = self._model(state)
                scores = self._score(model, self.dataset.dev)
                before, losses = losses, float(state.losses)
                entry = {
                    "step": last,
                    "learning_rate": float(rate),
                    "loss": (losses - before) / (last - first),
                }
                history.append(entry | {"dev": scores})
                advance(0, f"dev {self.metric} {scores[self.metric]:.3f}")
                stale += 1
                if best is None or merit(scores, self.metric) > best[0]:
                    # A view of the arrays would keep the next step from reusing their memory.
                    kept = dataclasses.replace(model, variables=jax.tree.map(np.array, model.variables))
                    best, stale = (merit(scores, self.metric), kept), 0
                if stale >= config.patience:
                    break
                if config.schedule == "plateau" and stale and stale % _PLATEAU == 0:
                    rates = rates / 2
        assert best is not None
        del state, model
        return dataclasses.replace(best[1], variables=place(best[1].variables, trainer.mesh)), history

    def _rates(self, steps: int) -> np.ndarray:
        floor = _LAST_RATE if self.config.schedule == "cosine" else 1.0
        peak = self.config.peak_rate(self.parameters)
        return learning_rates(
            OptimizerConfig(steps=steps, learning_rate=peak, warmup=self.config.warmup, floor=floor)
        )

    def _evaluation_steps(self, steps: int) -> list[int]:
        epochs = steps * min(self.config.batch, len(self.rows)) / len(self.rows)
        count = min(self.config.evaluations or max(round(epochs), 1), steps)
        return [steps * number // count for number in range(count + 1)]

    def _micro_batches(self) -> tuple[dict[int, int], int]:
        """Their number at each padded length, and the memory that the largest takes."""
        rows = math.ceil(min(self.config.batch, len(self.rows)) / self.trainer.mesh.size)
        per_base = bytes_per_base(self.module, self.parameters)
        room = free_bytes() // 2 // per_base
        sizes = {stop: min(rows, self.config.micro_batch or max(room // stop, 1)) for stop in self.stops}
        largest = per_base * max(stop * size for stop, size in sizes.items())
        return {stop: math.ceil(rows / size) for stop, size in sizes.items()}, largest

    def _model(self, state: State) -> Model:
        params: PyTree = self.trainer.current_params(state)
        head = jax.device_get(params.pop(TASK_HEAD))
        head = {"kernel": head["kernel"] * self.scale, "bias": head["bias"] * self.scale + self.centre}
        head = {name: values.astype(np.float32) for name, values in head.items()}
        return Model(self.module, {**state.training.variables, "params": params}, Head(self.head, head))

    def _score(self, model: Model, split: Split) -> dict[str, float]:
        assert model.head is not None
        ids = map(self.module.tokenizer.encode, split.sequences)
        logits = list(head_logits(self.module, model.variables, model.head, ids, context=self.context))
        return task_metrics(self.dataset.task, split.flat_targets, model.head.outputs(np.vstack(logits)))


def _context(context: int, dataset: Dataset, longest: int) -> int:
    """A label of a whole sequence may rest on any of its bases, so the sequence trains in one pass."""
    if dataset.task == "per-base":
        return context
    if longest > max(LONGEST_PASS, context):
        raise UserError(
            f"the longest sequence has {longest:,} bases, and fine-tuning takes at most "
            f"{max(LONGEST_PASS, context):,} under one label; cut it into pieces, or use `probe`"
        )
    return max(context, longest)
