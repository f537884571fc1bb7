"""Checkpoints that the first release wrote keep their function."""

import copy
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from released_models import MODELS, V, adam, step
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.testing import assert_close
from zoo import stored_error

import eqlayers as eq

FIXTURES = Path(__file__).parent / "fixtures"


@cache
def saved(name):
    return torch.load(FIXTURES / "format_1_models.pt", weights_only=True)[name]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_old_outputs_and_goes_on_training(name):
    model, entry = MODELS[name](), saved(name)
    optimizer = adam(model)
    model.load_state_dict(entry["state"])
    optimizer.load_state_dict(entry["optimizer"])
    assert_close(model.eval()(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-5)
    step(model, optimizer, entry["inputs"])
    assert_close(model.eval()(*entry["inputs"]), entry["outputs after a step"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_its_function_when_it_is_saved_again(name):
    migrated, fresh, entry = MODELS[name](), MODELS[name](), saved(name)
    migrated.load_state_dict(entry["state"])
    fresh.load_state_dict(migrated.state_dict())
    assert_close(fresh.eval()(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-5)
    assert_close(eq.freeze(fresh)(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-4)


def shapes(model):
    return [parameter.shape for parameter in model.parameters()]


def test_a_load_that_changes_shapes_keeps_the_optimizer_the_hooks_and_the_storage():
    model, entry, calls = eq.convert_storage(MODELS["S2 x O(3)"](), "dense"), saved("S2 x O(3)"), []
    own, before, optimizer = copy.deepcopy(model.state_dict()), shapes(model), adam(model)
    model.layers[2].register_forward_hook(lambda *_: calls.append(1))
    earlier = model(*entry["inputs"])  # Its graph outlives the load.
    step(model, optimizer, entry["inputs"])
    random = torch.get_rng_state()
    model.load_state_dict(entry["state"])
    assert shapes(model) != before and model.layers[2].storage == "dense" and torch.equal(torch.get_rng_state(), random)
    assert_close(model(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-4)
    loaded = [parameter.detach().clone() for parameter in model.parameters()]
    step(model, optimizer, entry["inputs"])
    assert not any(map(torch.equal, loaded, model.parameters())) and len(calls) == 4
    assert all(stored_error(layer) < 1e-5 for layer in model.layers[::2])
    model.load_state_dict(own)
    assert_close(model(*entry["inputs"]), earlier)


def test_a_refused_checkpoint_changes_no_shape():
    model, state = MODELS["S2 x O(3)"](), dict(saved("S2 x O(3)")["state"])
    state["layers.4._extra_state"] = state["layers.0._extra_state"]
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match="another symmetry or size"):
        model.load_state_dict(state)
    assert_close(model.state_dict(), before)


def test_other_widths_are_refused_as_torch_refuses_them():
    for state in (saved("O(3)")["state"], MODELS["O(3)"]().state_dict()):
        with pytest.raises(RuntimeError, match="another symmetry or size"):
            eq.EquivMLP(2 * V, V, [48] * 4).load_state_dict(state)


def test_gated_layers_without_their_network_load_with_a_warning_about_the_depth():
    model, entry = MODELS["O(3)"](), saved("O(3)")
    state = {key.removeprefix("layers."): value for key, value in entry["state"].items() if "." in key}
    with pytest.warns(UserWarning, match="only if it had 4"):
        model.layers.load_state_dict(state)
    assert_close(model(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-5)


def test_a_loader_that_cannot_change_shapes_is_refused():
    with pytest.raises(RuntimeError, match=r"other hidden fields.*load_state_dict"):
        MODELS["S2 x O(3)"]().set_extra_state(saved("S2 x O(3)")["state"]["_extra_state"])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_checkpoint_in_shards_opens_as_the_changelog_says(tmp_path):
    model, entry = MODELS["O(3), layer norm"](), saved("O(3), layer norm")
    dcp.save(entry["state"], checkpoint_id=tmp_path / "shards")
    dcp_to_torch_save(tmp_path / "shards", tmp_path / "whole.pt")
    model.load_state_dict(torch.load(tmp_path / "whole.pt"))
    assert_close(model(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-5)
