"""The training loop. It is given train and validation rows only, so no choice can depend on test."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice

import torch
from torch import Tensor

from clickprep.trainer.batches import AnyBatch
from clickprep.trainer.data import TorchDataset
from clickprep.trainer.device import precision, wait_for
from clickprep.trainer.model import Dlrm
from clickprep.trainer.objective import Objective
from clickprep.trainer.outputs import RunLog
from clickprep.trainer.scoring import Scores, diverged, figures, score
from clickprep.trainer.settings import Settings
from clickprep_core.progress import log, progress


class TrainingLoop:
    def __init__(self, model: Dlrm, settings: Settings, device: torch.device, run_log: RunLog) -> None:
        self._model, self._settings, self._device, self._log = model, settings, device, run_log
        self.step = 0
        self._losses: list[torch.Tensor] = []  # since the last report
        self._timed_rows, self._timed_seconds, self._timed_since = 0, 0.0, 0.0
        self._best_loss, self._best_step, self._checks_without_gain = math.inf, 0, 0
        self._best_weights: dict[str, torch.Tensor] = {}

    @property
    def rows_per_second(self) -> float | None:
        """The speed of loading and training, without validation and the warm-up steps."""
        return self._timed_rows / self._timed_seconds if self._timed_rows else None

    def run(self, objective: Objective, train: TorchDataset, validation: TorchDataset | None) -> None:
        settings = self._settings
        optimization = Optimization(self._model, objective, settings, self._device)
        last_step = min(settings.epochs * len(train), settings.max_steps or sys.maxsize)
        epochs, steps_beyond = divmod(last_step, len(train))
        self._timed_since = time.perf_counter()
        with progress("train", epochs * train.rows + steps_beyond * train.batch_size) as advance:
            for step, batch in enumerate(islice(self._batches(train, objective), last_step), 1):
                self.step = step
                self._losses.append(optimization.step(step, batch.to(self._device)))
                if step > settings.benchmark_warmup_steps:
                    self._timed_rows += len(batch.labels)
                advance(len(batch.labels))
                is_due = step % (settings.test_freq or len(train)) == 0
                validates = step == last_step or (is_due and step >= settings.test_after * len(train))
                if validates or step % settings.print_freq == 0 or step == settings.benchmark_warmup_steps:
                    self._report()
                    if validates and validation is not None and self._validate(validation):
                        break
                    self._timed_since = time.perf_counter()
        if self._checks_without_gain:
            log.info(f"keeping the weights of step {self._best_step:,}, which did best on validation")
            self._model.load_state_dict(self._best_weights)

    def _batches(self, train: TorchDataset, objective: Objective) -> Iterator[AnyBatch]:
        for epoch in range(self._settings.epochs):
            train.set_epoch(epoch)
            for index, batch in enumerate(train):
                first_row = None if self._settings.shuffle_batch_order else index * train.batch_size
                objective.check(batch, train.split, first_row, for_auc=False)
                yield batch

    def _report(self) -> None:
        wait_for(self._device)
        if self.step > self._settings.benchmark_warmup_steps:
            self._timed_seconds += time.perf_counter() - self._timed_since
        loss = torch.stack(self._losses).mean().item()
        if not math.isfinite(loss):
            raise diverged(f"the loss turned {loss} by step {self.step:,}".replace("nan", "NaN"))
        self._losses.clear()
        rate = self._settings.lr * rate_multiplier(self.step, self._settings)
        self._log.add("train", step=self.step, loss=loss, lr=rate, rows_per_second=self.rows_per_second)
        if self.step % self._settings.print_freq == 0:
            log.info(f"step {self.step:,}: loss {loss:.4f}, rate {rate:.3g}")

    def _validate(self, validation: TorchDataset) -> bool:
        """Score the validation rows, and return whether training should stop."""
        settings = self._settings
        scores = score(self._model, validation, self._device, settings.amp)
        by_label = {name: asdict(each) for name, each in scores.items()}
        self._log.add("validation", step=self.step, **next(iter(by_label.values())), by_label=by_label)
        log.info(f"step {self.step:,}: validation {', '.join(map(' '.join, figures(scores)))}")
        auc = next((each.auc for each in scores.values() if each.rmse is None), None)
        if settings.auc_threshold is not None and auc is not None and auc >= settings.auc_threshold:
            log.info(f"stopping: the validation AUC has reached {settings.auc_threshold}")
            self._checks_without_gain = 0
            return True
        if not settings.patience:
            return False
        # Gain is judged by the loss, which a small validation set measures more steadily than AUC.
        if (loss := self._loss_of(scores)) < self._best_loss:
            self._best_loss, self._best_step, self._checks_without_gain = loss, self.step, 0
            self._best_weights.clear()
            self._best_weights.update({name: w.clone() for name, w in self._model.state_dict().items()})
        else:
            self._checks_without_gain += 1
        return self._checks_without_gain >= settings.patience

    def _loss_of(self, scores: dict[str, Scores]) -> float:
        """Sum the labels' losses on the scales on which they are trained."""
        loss = 0.0
        for target in self._model.layout.targets:
            each = scores[target.name]
            if each.log_loss is not None:
                loss += each.log_loss
            if each.rmse is not None:
                loss += (each.rmse / target.deviation) ** 2
        return loss


def rate_multiplier(step: int, settings: Settings) -> float:
    """Scale the rate by linear warm-up, a plateau, then polynomial decay. Steps count from 1."""
    if step <= settings.warmup_steps:
        return 1 - (settings.warmup_steps - step) / (settings.warmup_steps << settings.warmup_factor)
    if step <= settings.decay_start_step or not settings.decay_steps:
        return 1.0
    left = (settings.decay_start_step + settings.decay_steps - step) / settings.decay_steps
    end = settings.decay_end_lr / settings.lr
    return max(float(left**settings.decay_power), end) if left >= 0 else end


class Optimization:
    def __init__(self, model: Dlrm, objective: Objective, settings: Settings, device: torch.device) -> None:
        self._model, self._objective, self._settings, self._device = model, objective, settings, device
        self._optimizers: list[torch.optim.Optimizer] = []
        model.requires_grad_(not settings.freeze_mlps)
        model.embeddings.requires_grad_(not settings.freeze_embeddings)
        if not settings.freeze_mlps:
            for_mlps = torch.optim.Adam if settings.mlps_use_adam else torch.optim.SGD
            self._optimizers.append(for_mlps(model.mlp_parameters(), lr=settings.lr))
        if not settings.freeze_embeddings and model.embeddings.tables:
            for_tables = torch.optim.SparseAdam if settings.tables_use_adam else torch.optim.SGD
            self._optimizers.append(for_tables(model.embeddings.parameters(), lr=settings.embedding_lr))
        # Only float16 needs its gradients scaled; bfloat16 has the range of float32.
        self._scaler = torch.GradScaler("cuda", enabled=settings.amp and device.type == "cuda")

    def step(self, step: int, batch: AnyBatch) -> Tensor:
        """Learn from one batch. Its mean loss stays on the device, so that the GPU need not be waited for."""
        with precision(self._device, self._settings.amp):
            outputs = self._model(batch)
        loss = self._objective.loss(outputs, batch)
        torch.autograd.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_multiplier(step, self._settings)
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        return loss.detach()
