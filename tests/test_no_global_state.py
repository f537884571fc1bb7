"""The library leaves the process as it found it, and survives the loss of torch's private names."""

import copy
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from zoo import group

import eqlayers as eq


def test_building_in_threads_silences_nothing_and_repeats_no_weights():
    G = group("O3")
    V, S = G.standard_representation, G.trivial_representation
    filters = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda _: eq.EquivMLP(2 * V, V, [16, 16], storage="dense"), range(24)))
    assert warnings.filters == filters
    assert len({model.layers[0].weight.sum().item() for model in models}) == 24
    with pytest.raises(eq.DeadOutputWarning):
        eq.EquivLinear(V, S)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch.compiler, "_is_exporting_flag"),
        (torch, "_embedding_bag_forward_only"),
        (torch._C, "_get_dispatch_mode"),
        (forward_ad, "_current_level"),
        (torch, "_assert"),
    ],
)
def test_a_missing_private_name_changes_no_result(owner, name, monkeypatch):
    rep = 32 * group("D4").regular_representation
    model, x = eq.EquivTransformerEncoderLayer(rep, 2, 512, 0.0), torch.randn(8, 32, 256, requires_grad=True)

    def results():
        y = copy.deepcopy(model)(x)
        return y, *torch.autograd.grad(y.sin().sum(), x), eq.freeze(model)(x)

    expected = results()
    monkeypatch.delattr(owner, name)
    assert_close(results(), expected, rtol=1e-3, atol=1e-3)


def test_private_names_that_are_missing_at_import_change_no_result():
    script = (
        "import torch\n"
        "del torch._C._functorch.is_legacy_batchedtensor, torch._C._TorchDispatchModeKey\n"
        "import eqlayers as eq\n"
        "rep = 64 * eq.groups.dihedral(4).regular_representation\n"
        "model, x = eq.EquivMLP(rep, rep, [512], norm='batch'), torch.randn(64, 512, requires_grad=True)\n"
        "slopes = [torch.autograd.grad(f(x).sin().sum(), x)[0] for f in (model, model.layers)]\n"
        "torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-3); eq.assert_equivariant(model)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
