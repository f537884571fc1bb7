"""Every module on every kind of representation, judged by the representations' own matrices."""

import pytest
import torch
from zoo import LAYER_REPS, MODULES, build, first, inputs_for, is_on_rows, layer_rep, randomize, relative, stored_error

import eqlayers as eq


def error_by_hand(module, dtype):
    inputs, g = inputs_for(module, 3, 5, dtype=dtype), module.in_rep.group.sample()
    outputs = []
    for moved in (inputs, [x @ torch.tensor(rep(g), dtype=dtype).T for x, rep in zip(inputs, module.input_reps)]):
        torch.manual_seed(1)
        outputs.append(first(module(*moved)))
    return relative(outputs[1], outputs[0] @ torch.tensor(module.out_rep(g), dtype=dtype).T)


ON_ROWS = [case for case in MODULES if is_on_rows(build(case, layer_rep("regular"))) and case != "EquivRestriction"]


@pytest.mark.parametrize("rep", LAYER_REPS)
@pytest.mark.parametrize("case", ON_ROWS)
def test_equivariant_with_random_parameters_and_after_training(case, rep, path):
    module = randomize(build(case, layer_rep(rep)))
    if parameters := list(module.parameters()):
        optimizer = torch.optim.Adam(parameters, lr=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            (first(module(*inputs_for(module, 4, 3))) - 1).square().mean().backward()
            optimizer.step()
    dense = [layer for layer in module.modules() if getattr(layer, "storage", None) == "dense"]
    assert all(stored_error(layer) < 1e-5 for layer in dense)
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.float64, 1e-12)):
        module.to(dtype)
        for training in (True, False):
            assert error_by_hand(module.train(training), dtype) < tolerance


@pytest.mark.parametrize("rep", ["regular", "mixed", "O3", "escnn-O2"])
@pytest.mark.parametrize("case", [case for case in MODULES if case not in ON_ROWS])
def test_layers_on_grids_are_equivariant(case, rep, path):
    """The tests in `tests/grids` move the images themselves, and hold the checker to that."""
    module = randomize(build(case, layer_rep(rep)))
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.float64, 1e-12)):
        eq.assert_equivariant(module.to(dtype), inputs=inputs_for(module, 3, 5, dtype=dtype), tolerance=tolerance)


def test_the_suites_cover_every_public_module():
    public = {
        name for name in eq.__all__ if isinstance(c := getattr(eq, name), type) and issubclass(c, torch.nn.Module)
    }
    assert public - {"GroupHomomorphismBasis", "EquivModule"} == {case.partition(":")[0] for case in MODULES}


def test_a_perturbed_layer_fails_the_same_check():
    layer = build("EquivLinear:dense", layer_rep("O3"))
    layer.weight.data += 0.01 * torch.randn_like(layer.weight)
    layer.forward = lambda x: x @ layer.weight.T
    assert error_by_hand(layer, torch.float32) > 1e-3 and stored_error(layer) > 1e-3


@pytest.mark.parametrize(
    "make",
    [
        lambda: eq.groups.symmetric(100).standard_representation,
        lambda: eq.groups.symmetric(12).standard_representation.tensor_power(2),
        lambda: eq.groups.orthogonal(5).standard_representation.tensor_power(3),
    ],
)
def test_large_groups(make, path):
    assert error_by_hand(randomize(eq.EquivLinear(make(), make(), dtype=torch.float64)), torch.float64) < 1e-12
