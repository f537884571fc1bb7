"""A `state_dict` under all that programs do to one, and under loaders other than `load_state_dict`."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.func import functional_call
from torch.testing import assert_close
from zoo import build, group, layer_rep, randomize

import eqlayers as eq


def make(dtype=torch.float32):
    return randomize(build("EquivMLP", layer_rep("O3"))).to(dtype).eval()


def in_place(update):
    def combine(values):
        result = values[0].clone()
        for _ in range(200):
            update(result, values[1])
        return result

    return combine


COMBINATIONS = {
    "mean": lambda values: torch.stack(values).mean(0),
    "sum": lambda values: sum(values) / 3,
    "lerp_": in_place(lambda a, b: a.lerp_(b, 0.005)),
    "mul_ and add_": in_place(lambda a, b: a.mul_(0.99).add_(b, alpha=0.01)),
    "mul_": lambda values: values[0].clone().mul_(0.3),
    "task vector": lambda values: values[0] + 0.7 * (values[1] - values[2]),
    "casts": lambda values: values[0].half().bfloat16().to(values[0].dtype),
    "noise": lambda values: values[0] + 0.1 * torch.arange(values[0].numel()).sin().view_as(values[0]).to(values[0]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("combine", COMBINATIONS.values(), ids=COMBINATIONS)
def test_arithmetic_on_all_values_does_what_it_does_to_the_parameters(combine, dtype):
    models, loaded = [make(dtype) for _ in range(3)], make(dtype)
    states = [model.state_dict() for model in models]
    loaded.load_state_dict({key: combine([state[key] for state in states]) for key in states[0]})
    expected = [combine([value.detach() for value in values]) for values in zip(*(m.parameters() for m in models))]
    assert_close(list(loaded.parameters()), expected, rtol=0, atol=0)


def test_the_mean_of_two_symmetries_is_refused():
    a, b = (eq.EquivRMSNorm(4 * group(name).standard_representation) for name in ("D4", "D5"))
    with pytest.raises(RuntimeError, match="damaged"):
        a.load_state_dict({key: (value + b.state_dict()[key]) / 2 for key, value in a.state_dict().items()})


def test_every_entry_follows_the_device_and_the_dtype():
    assert {(v.device.type, v.dtype) for v in make().to("meta", torch.float64).state_dict().values()} == {
        ("meta", torch.float64)
    }


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_loads_for_an_equal_group_of_another_name(tmp_path):
    def model(name):
        vector = eq.groups.from_generators([[[0.6, -0.8], [0.8, 0.6]]], name).standard_representation
        return eq.EquivMLP(2 * vector, vector, [16, 16], norm="layer")

    saved, loaded = model("turns"), model("all the rotations of the plane")
    saved.layers[2].gains = type(saved.layers[2].gains)(**vars(saved.layers[2].gains) | {"bound": 0.123456789})
    dcp.save(saved.state_dict(), checkpoint_id=tmp_path)
    state = loaded.state_dict()
    dcp.load(state, checkpoint_id=tmp_path)
    loaded.load_state_dict(state)
    x = torch.randn(5, 4)
    assert_close(loaded(x), saved(x), rtol=0, atol=0)


def load_as_hugging_face(model, state):
    for key, value in state.items():
        owner, _, name = key.rpartition(".")
        if name == "_extra_state":
            model.get_submodule(owner).set_extra_state(value)
        else:
            setattr(model.get_submodule(owner), name, torch.nn.Parameter(value))


def load_as_accelerate(model, state):
    for key, value in state.items():
        owner, _, name = key.rpartition(".")
        module = model.get_submodule(owner)
        assert getattr(module, name).shape == value.shape
        if name in module._buffers:
            module._buffers[name] = value
        else:
            module._parameters[name] = type(module._parameters[name])(value)


@pytest.mark.parametrize("load", [load_as_hugging_face, load_as_accelerate])
def test_loaders_that_write_each_entry_themselves(load):
    rep, x = layer_rep("O3"), torch.randn(5, 14)
    saved = eq.EquivMLP(rep, rep, [16] * 2)
    saved.layers[:2].load_state_dict(eq.EquivMLP(rep, rep, [16] * 6).layers[:2].state_dict())
    with torch.device("meta"):
        loaded = copy.deepcopy(eq.EquivMLP(rep, rep, [16] * 2))
    load(loaded, saved.state_dict())
    assert_close(loaded(x), saved(x), rtol=0, atol=0)
    eq.assert_equivariant(loaded)
    assert not list(loaded.buffers()) and not any(value.is_meta for value in loaded.state_dict().values())
    ours, theirs = (eq.EquivLinear(*[2 * group(name).regular_representation] * 2) for name in ("D4", "C8"))
    with pytest.raises((RuntimeError, AssertionError), match=r"another symmetry|Size"):
        load(ours, theirs.state_dict())


def test_functional_call_takes_a_state_dict_and_changes_neither_it_nor_the_module():
    rep, x = layer_rep("O3"), torch.randn(5, 14)
    shallow, deep = (eq.EquivMLP(rep, rep, [16] * depth).layers[:2] for depth in (2, 6))
    state, before = shallow.state_dict(), deep(x)
    given = dict(state)
    assert_close(functional_call(deep, state, x), shallow(x), rtol=0, atol=0)
    assert all(state[key] is value for key, value in given.items()) and torch.equal(deep(x), before)
    assert not list(deep.buffers())


def test_functional_call_takes_state_dicts_under_vmap_and_compile():
    models, x = [make() for _ in range(3)], torch.randn(5, 14)
    states = [model.state_dict() for model in models]
    stacked = {key: torch.stack([state[key] for state in states]) for key in states[0]}

    def call(state):
        return functional_call(models[0], state, x)

    assert_close(torch.vmap(call)(stacked), torch.stack([model(x) for model in models]))
    torch.compiler.reset()
    assert_close(torch.compile(call, fullgraph=True, backend="eager")(states[1]), models[1](x))
    assert_close(models[0].state_dict(), states[0])
