import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from zoo import escnn, group, moved_image

import eqlayers as eq
from eqlayers.experiments import configure, fit, load_model, predict
from eqlayers.experiments.callbacks import EquivarianceMonitor, SignalMonitor
from eqlayers.experiments.cli import main
from eqlayers.experiments.images.shapes import draw_shapes
from eqlayers.experiments.images.turning import moved
from eqlayers.experiments.training import make_task
from eqlayers.experiments.training.batches import Augmentation

QUICK = ["task=images", "trainer.max_epochs=1", "min_steps_per_epoch=2", "task.count=60", "logger=none"]
SMALL = [*QUICK, "model.widths=[8,16]", "model.head=16"]
PICTURES, NAMES = draw_shapes(60, np.random.default_rng(0))
PICTURES, NUMBERS = PICTURES[:, 0], np.unique(NAMES, return_inverse=True)[1]


def loaded(*overrides, **arrays):
    np.savez("data.npz", **arrays)
    return make_task(configure("task=images", "task.file=data.npz", *overrides)).load()


def test_the_cnn_learns_turned_shapes_from_upright_ones():
    options = ["task=images", "task.count=400", "augment=false", "trainer.max_epochs=6", "model.widths=[16,32]"]
    turned = make_task(configure(*options, "task.rotate=true")).load().test
    accuracies = []
    for model in ("cnn", "plain_cnn"):
        result = fit(configure(*options, f"model={model}"))
        assert result.metrics["test/accuracy"] > 0.9
        assert (result.metrics["test/equivariance_error"] < 1e-5) == (model == "cnn")
        accuracies.append((result.model(turned.x).argmax(1) == turned.y.argmax(1)).float().mean())
    assert accuracies[0] > accuracies[1] + 0.15


@pytest.mark.parametrize(
    "options", [[*SMALL, "group=dihedral", "model.storage=dense"], [*QUICK, "model=vit", "model.width=16"]]
)
def test_the_monitors_watch_an_image_model(options):
    monitors = [EquivarianceMonitor(1), EquivarianceMonitor(1, module="model.network"), SignalMonitor(1)]
    assert fit(configure(*options), callbacks=monitors).metrics["test/equivariance_error"] < 1e-5
    assert all(max(list(row.values())[1:]) < 1e-4 for monitor in monitors[:2] for row in monitor.history)
    first = next(key for key in monitors[2].history[0] if key.startswith("forward/"))
    assert first.endswith(("network.0", "embed.proj")) and 0.5 < monitors[2].history[0][first] < 8


@pytest.mark.parametrize("size", [(7, 7), (9, 14), (2, 2)])
def test_any_size_trains_exactly(size):
    np.savez("data.npz", images=np.random.rand(40, *size), labels=np.arange(40) % 2)
    assert fit(configure(*SMALL, "task.file=data.npz")).metrics["test/equivariance_error"] < 1e-5


def test_a_run_predicts_without_its_file_and_keeps_labels_as_text(capsysbinary):
    labels = np.char.replace(NAMES, "bar", "=1+1")
    np.savez("data.npz", images=1000 + PICTURES, labels=labels)
    main([*SMALL, "task.file=data.npz", "hydra.run.dir=run"])
    Path("data.npz").unlink()
    np.savez("new.npz", images=1000 + PICTURES[:30])
    model = load_model("run")
    eq.assert_equivariant(model.network)
    capsysbinary.readouterr()
    main(["predict", "run", "new.npz"])
    printed = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    best = np.unique(labels)[model(torch.from_numpy(1000 + PICTURES[:30, None])).argmax(1)]
    assert list(printed) == ["image", "label", "label_probability"]
    assert predict(model, "new.npz")["label"].tolist() == best.tolist()
    assert printed["label"].tolist() == [label.replace("=", "'=") for label in best]


def test_a_resumed_run_ends_as_an_uninterrupted_one(interrupted, metrics, refusal):
    options = [*SMALL, "task.rotate=true", "trainer.max_epochs=3"]
    main([*options, "hydra.run.dir=whole"])
    interrupted(3, *options)
    main(["resume", "run"])
    assert metrics() == metrics("whole")
    np.savez("other.npz", images=PICTURES[:, :8, :8])
    assert "(1, 8, 8)" in refusal("predict", "run", "other.npz")


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PICTURES[:, None], "labels": NUMBERS[:, None]},
        {"images": PICTURES[..., None], "labels": NUMBERS.astype(float)},
        {"Images": np.asfortranarray(PICTURES), "LABELS": np.eye(5)[NUMBERS], "notes": np.zeros(3)},
        {"images": PICTURES.astype(">f4"), "labels": NAMES},
        {"images": PICTURES, "labels": np.char.add(NAMES, " ").astype("S")},
    ],
)
def test_a_file_as_people_save_it_gives_the_same_samples(arrays):
    assert_close(loaded(**arrays), loaded(images=PICTURES, labels=NUMBERS))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": PICTURES, "y": NUMBERS}, "needs one array `images`, and has 'x', 'y'"),
        ({"images": PICTURES}, "needs one array `labels`"),
        ({"images": PICTURES.reshape(60, -1), "labels": NUMBERS}, "has the shape (60, 256)"),
        ({"images": PICTURES[:0], "labels": NUMBERS[:0]}, "has the shape (0, 16, 16)"),
        ({"images": np.zeros((60, 4, 4, 4)), "labels": NUMBERS}, "which axis"),
        ({"images": np.array([np.zeros(2), np.zeros(3)], dtype=object), "labels": NUMBERS}, "one size"),
        ({"images": PICTURES.astype(complex), "labels": NUMBERS}, "real numbers"),
        ({"images": np.where(np.arange(60)[:, None, None] == 7, np.nan, PICTURES), "labels": NUMBERS}, "image 7"),
        ({"images": PICTURES, "labels": NUMBERS[:50]}, "each of the 60 images"),
        ({"images": PICTURES, "labels": NUMBERS + 0.5}, "label 0 is"),
        ({"images": PICTURES, "labels": 0 * NUMBERS}, "at least two classes"),
        ({"images": PICTURES, "labels": np.arange(60)}, "60 different labels"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(arrays, cause, refusal):
    np.savez("data.npz", **arrays)
    assert cause in refusal(*SMALL, "task.file=data.npz")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*QUICK, "task.file=missing.npz"], "No such file"),
        ([*QUICK, "task.file=single.npy"], "no .npz file"),
        ([*QUICK, "group=octahedral"], "group of the plane"),
        ([*QUICK, "model=mlp"], "takes no images"),
        ([*QUICK, "model=vit", "model.patch_size=5"], "does not divide"),
        ([*QUICK, "model.kernel_size=4"], "odd"),
        ([*QUICK, "task.rotate=yes"], "true or false"),
        ([*QUICK, "study=storage"], "linear layers"),
        (["model=cnn", "logger=none"], "for task=images"),
    ],
)
def test_bad_options_are_refused_with_their_cause(arguments, cause, refusal):
    np.save("single.npy", PICTURES)
    assert cause in refusal(*arguments)


def test_no_copy_of_a_training_image_is_tested_on():
    copies = np.concatenate([PICTURES, PICTURES, np.rot90(PICTURES, 1, (1, 2)), PICTURES[:, ::-1]])
    splits = loaded(images=copies, labels=np.tile(NUMBERS, 4))
    train, test = ({round(image.double().sum().item(), 6) for image in part.x} for part in (splits.train, splits.test))
    assert len(test) == 12 and not train & test


def test_images_are_turned_as_the_layers_take_them_to_be():
    G, x = group("D4"), torch.randn(8, 1, 6, 6, dtype=torch.float64)
    expected = torch.cat([moved_image(image[None], G.trivial_representation, g) for image, g in zip(x, G.elements)])
    assert_close(moved(x, torch.tensor(np.stack(G.elements))), expected)


@pytest.mark.parametrize("rotate", [False, True])
def test_augmentation_turns_by_any_angle_only_if_the_data_does(rotate):
    task = make_task(configure(*QUICK, "group=dihedral", f"task.rotate={rotate}"))
    train = task.load().train
    x, y = Augmentation(task, 0)(train)
    assert torch.equal(y, train.y) and not torch.allclose(x, train.x, atol=0.1)
    assert torch.allclose(x.flatten(1).sort()[0], train.x.flatten(1).sort()[0], atol=1e-4) != rotate


@pytest.mark.filterwarnings("ignore:::escnn")
@pytest.mark.parametrize("is_escnn", [False, True])
def test_the_race_takes_images(is_escnn, metrics):
    options = ["study=time_to_error", "study.seeds=1", "study.rates=[0.01]", "study.points=1"]
    if is_escnn:
        escnn()
        target = "eqlayers.experiments.studies.time_to_error.escnn_cnn.EscnnCNN"
        options.append(f"+baseline={{_target_:{target},widths:[8,16],depth:1,kernel_size:3,head:16}}")
    main([*SMALL, *options, "hydra.run.dir=run"])
    assert sum(key.endswith("test_accuracy") for key in metrics()) == 3
