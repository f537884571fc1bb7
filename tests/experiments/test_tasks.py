from collections import Counter
from itertools import combinations
from math import comb

import numpy as np
import pytest
import torch

from eqlayers.experiments import configure
from eqlayers.experiments.tasks.poker import classify
from eqlayers.experiments.training import make_task
from eqlayers.experiments.training.batches import Augmentation


def inertia_of(x):
    masses, points = x[:5], x[5:].reshape(5, 3)
    return sum(m * (p @ p * np.eye(3) - np.outer(p, p)) for m, p in zip(masses, points)).flatten()


def o5_of(x):
    a, b = np.linalg.norm(x[:5]), np.linalg.norm(x[5:])
    return [np.sin(a) - b**3 / 2 + x[:5] @ x[5:] / (a * b)]


def coulomb_of(x):
    points, charges = x[:12].reshape(4, 3), x[12:]
    pairs = list(zip(points, charges))
    return np.ravel([sum(q * r * (p - s) / ((p - s) @ (p - s) + 2) for s, r in pairs) for p, q in pairs])


@pytest.mark.parametrize(
    ("overrides", "formula"),
    [
        ([], inertia_of),
        (["group=o3"], inertia_of),
        (["group=dihedral", "group.n=3"], inertia_of),
        (["task=o5"], o5_of),
        (["task=coulomb", "group=o3"], coulomb_of),
        (["task=coulomb", "group=dihedral"], coulomb_of),
    ],
)
def test_samples_follow_the_formula_before_and_after_augmentation(overrides, formula):
    task = make_task(configure(*overrides, "task.train_size=20"))
    data = task.load()
    assert [len(split.x) for split in data] == [20, 1000, 5000]
    moved = Augmentation(task, seed=0)(data.train)
    assert not torch.allclose(moved.x, data.train.x)
    for x, y in (data.train, moved):
        np.testing.assert_allclose(y, [formula(row) for row in x.numpy()], atol=1e-9)


def test_the_test_set_is_apart_from_every_training_set():
    small, large = (make_task(configure(f"task.train_size={size}")).load() for size in (10, 5000))
    assert torch.equal(small.test.x, large.test.x)
    assert not np.isin(large.test.x, torch.cat([large.train.x, large.val.x])).any()


def test_poker_classes_have_their_known_frequencies():
    # Every hand that holds the ace of one suit: a class with h hands and k aces per hand has h k / 4 of them.
    hands = np.array([(0, *rest) for rest in combinations(range(1, 52), 4)])
    found = Counter(classify(*np.divmod(hands, 13)).tolist())
    per_rank = {1: 1098240, 2: 123552, 3: 54912, 6: 3744, 7: 624}
    assert {name: found[name] for name in per_rank} == {n: total * 5 // 52 for n, total in per_rank.items()}
    assert (found[9], found[8], found[5], found[4]) == (1, 1, comb(12, 4) - 2, 2 * 4**4 - 2)


def test_poker_hands_from_a_file_are_encoded_like_dealt_ones(tmp_path):
    task = make_task(configure("task=poker", "task.hands=300"))
    dealt = torch.cat([torch.cat(split, dim=1) for split in task.load()])
    lines = [",".join(f"S{i},C{i}" for i in range(1, 6)) + ",label"]
    for row in dealt:
        cards = [(card[:4].argmax() + 1, card[4:].argmax() + 1) for card in row[:85].reshape(5, 17)]
        lines.append(",".join(f"{suit},{rank}" for suit, rank in cards) + f",{row[85:].argmax()}")
    (tmp_path / "hands.csv").write_text("\n".join(lines))
    splits = make_task(configure("task=poker", "task.file=hands.csv")).load()
    assert len(splits.test.x) == 60
    assert torch.equal(torch.cat([torch.cat(split, dim=1) for split in splits]).unique(dim=0), dealt.unique(dim=0))
