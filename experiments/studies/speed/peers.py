"""The other libraries, where they are installed, each with its best ordinary settings."""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from torch import Tensor, nn

import eqlayers as eq

Rival = tuple[nn.Module, Callable[[Tensor], Tensor] | None]
"""A module, and how to call it on a plain tensor if not directly."""

GROUPS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any] | None]] = {
    "C2": (lambda: eq.groups.cyclic(2), lambda e: e.cyclic_group(2)),
    "C3": (lambda: eq.groups.cyclic(3), lambda e: e.cyclic_group(3)),
    "C2xC2": (lambda: eq.groups.product(*[eq.groups.cyclic(2)] * 2), lambda e: e.klein4_group()),
    "C8": (lambda: eq.groups.cyclic(8), lambda e: e.cyclic_group(8)),
    "C32": (lambda: eq.groups.cyclic(32), lambda e: e.cyclic_group(32)),
    "D4": (lambda: eq.groups.dihedral(4), lambda e: e.dihedral_group(4)),
    "D6": (lambda: eq.groups.dihedral(6), lambda e: e.dihedral_group(6)),
    "octahedral": (eq.groups.octahedral, lambda e: e.octa_group()),
    "icosahedral": (eq.groups.icosahedral, lambda e: e.ico_group()),
    "SO(3)": (lambda: eq.groups.special_orthogonal(3), None),
    "O(3)": (lambda: eq.groups.orthogonal(3), None),
    "S100": (lambda: eq.groups.symmetric(100), None),
}
"""Each group as ours and, where escnn has it as a finite group, as escnn's."""

PLANE_GROUPS = ("C2", "C4", "D4", "C8")
"""Those of the convolutions."""


@cache
def our_group(name: str) -> Any:
    return GROUPS[name][0]() if name in GROUPS else eq.groups.cyclic(int(name.removeprefix("C")))


def has(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def load(module: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return import_module(module)


@cache
def escnn_group(name: str) -> Any:
    build = GROUPS[name][1]
    return build(load("escnn.group")) if build and has("escnn") else None


def escnn_linear(inputs: list[Any], outputs: list[Any]) -> Rival:
    layers, space = load("escnn.nn"), load("escnn.gspaces").no_base_space(inputs[0].group)
    in_type = layers.FieldType(space, inputs)
    layer = layers.Linear(in_type, layers.FieldType(space, outputs))
    return layer, lambda x: layer(in_type(x)).tensor


@cache
def escnn_plane(group: str) -> Any:
    """The plane under the cyclic or dihedral group of this name."""
    spaces = load("escnn.gspaces")
    return (spaces.rot2dOnR2 if group[0] == "C" else spaces.flipRot2dOnR2)(int(group[1:]))


def escnn_regular(space: Any, width: int) -> Any:
    return space.type(*[space.regular_repr] * (width // space.regular_repr.size))


def escnn_convolution(group: str, inputs: int, outputs: int, kernel_size: int) -> Rival:
    in_type, out_type = (escnn_regular(escnn_plane(group), width) for width in (inputs, outputs))
    layer = load("escnn.nn").R2Conv(in_type, out_type, kernel_size, padding=kernel_size // 2)
    return layer, lambda x: layer(in_type(x)).tensor


def symm_sum(fields: list[Any]) -> Any:
    return load("symm_learning.representation_theory").direct_sum(fields)


def symm_linear(inputs: list[Any], outputs: list[Any]) -> Rival:
    return load("symm_learning.nn").eLinear(symm_sum(inputs), symm_sum(outputs)), None


def linear_builders() -> dict[str, Callable[[list[Any], list[Any]], Rival]]:
    builders = {"escnn": escnn_linear, "symm_learning": symm_linear}
    return {name: build for name, build in builders.items() if has(name)}


def e3nn_linear(copies: Sequence[int]) -> nn.Module:
    irreps = "+".join(f"{count}x{degree}e" for degree, count in enumerate(copies))
    return load("e3nn.o3").Linear(irreps, irreps)
