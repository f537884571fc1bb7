"""What Lightning iterates over: shuffled training batches that are the same after a restart, and validation."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from lightning import Trainer

from ..tasks import Split, Task

POOL_SIZE, FACTORS = 64, 3

# Inputs and targets as arrays, of float64 or of objects. Lightning would cast tensors to the trainer's precision
# before they are standardized, and 1000 ± 1 in bfloat16 is 1000.
RawBatch = tuple[np.ndarray, np.ndarray]


class Augmentation:
    """Moves each sample, input and target alike, by its own random group element.

    The element is a product of three from a sampled pool: 64³ elements for the price of 64 matrices.
    """

    def __init__(self, task: Task, seed: int) -> None:
        np.random.seed(seed)  # escnn's groups sample from NumPy's global generator only.
        pool = [task.in_rep.group.sample() for _ in range(POOL_SIZE)]
        self.images = task.images
        reps = [task.in_rep, task.out_rep] + ([] if self.images is None else [self.images.positions])
        self.matrices = [torch.tensor(np.stack([rep(g) for g in pool])) for rep in reps]

    def __call__(self, batch: Split) -> Split:
        moved = list(batch) + ([] if self.images is None else [torch.eye(2).double().expand(len(batch.x), 2, 2)])
        for picks in torch.randint(POOL_SIZE, (FACTORS, len(batch.x))):
            moved = [torch.einsum("bij,bj...->bi...", m[picks].to(v), v) for m, v in zip(self.matrices, moved)]
        x, y, *elements = moved
        return Split(x if self.images is None else self.images.move(x, *elements), y)


def steps_per_epoch(samples: int, batch_size: int, min_steps: int) -> int:
    return max(math.ceil(samples / batch_size), min_steps)


class Batches:
    """An epoch: one pass over the samples, or as many passes as it takes to fill `min_steps` batches.

    Under DDP each process takes its share of every batch, so `batch_size` is the total.
    """

    def __init__(
        self,
        samples: Split,
        trainer: Trainer,
        batch_size: int,
        min_steps: int,
        seed: int,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.samples, self.trainer, self.seed, self.augmentation = samples, trainer, seed, augmentation
        self.share = math.ceil(min(batch_size, len(samples.x)) / trainer.world_size)
        self.steps = steps_per_epoch(len(samples.x), self.share * trainer.world_size, min_steps)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[RawBatch]:
        # All randomness of an epoch, dropout's too, follows from the seed and the step at which it starts.
        # That is why a resumed run needs no saved generator state.
        trainer, count = self.trainer, len(self.samples.x)
        rng = np.random.default_rng([self.seed, trainer.global_step])
        torch.manual_seed(int(rng.integers(2**31)) + trainer.global_rank)
        needed = self.steps * trainer.world_size * self.share
        order = np.concatenate([rng.permutation(count) for _ in range(math.ceil(needed / count))])[:needed]
        for rows in order.reshape(self.steps, -1, self.share)[:, trainer.global_rank]:
            batch = Split(self.samples.x[rows], self.samples.y[rows])
            yield _raw(self.augmentation(batch) if self.augmentation else batch)


class WholeSplit:
    """All samples as one batch. Under DDP every process sees them all, so that none is counted twice."""

    def __init__(self, samples: Split) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[RawBatch]:
        yield _raw(self.samples)


def _raw(samples: Split) -> RawBatch:
    x, y = (values.double().numpy() if isinstance(values, torch.Tensor) else values for values in samples)
    return x, y
