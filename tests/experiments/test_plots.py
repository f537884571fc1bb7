import io

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import eqlayers as eq
from eqlayers.experiments.plots import plot_basis, plot_weight

G = eq.groups.dihedral(3)
IN, OUT = G.standard_representation + G.regular_representation, 2 * G.regular_representation


def images(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes if axes.images]


def outside_the_outlines(axes):
    matrix = np.array(axes.images[0].get_array())
    for patch in axes.patches:
        (left, top), (right, bottom) = (patch.get_bbox().get_points() + 0.5).astype(int)
        matrix[top:bottom, left:right] = 0
    return np.abs(matrix).max()


def test_a_weight_is_shown_as_it_is_and_in_blocks():
    layer = eq.EquivLinear(IN, OUT)
    figure = plot_weight(layer)
    user, isotypic = images(figure)
    np.testing.assert_array_equal(user, layer.weight.detach())
    np.testing.assert_allclose(np.linalg.svd(isotypic)[1], np.linalg.svd(user)[1], atol=1e-12)
    assert outside_the_outlines(figure.axes[1]) < 1e-6
    assert [label.get_text() for label in figure.axes[1].get_yticklabels()] == ["trivial", "1d", "2d"]
    assert outside_the_outlines(plot_weight(layer, torch.randn(OUT.size, IN.size)).axes[1]) > 0.5


def test_the_basis_shown_is_equivariant_and_complete():
    figure = plot_basis(eq.GroupHomomorphismBasis(IN, OUT))
    shown = images(figure)[::2]
    by_characters = sum(np.trace(IN(g)) * np.trace(OUT(g)) for g in G.elements) / G.order()
    assert np.linalg.matrix_rank(np.reshape(shown, (len(shown), -1))) == round(by_characters)
    for matrix, axes in zip(shown, figure.axes[1::2]):
        assert outside_the_outlines(axes) < 1e-12
        for g in G.generators:
            np.testing.assert_allclose(OUT(g) @ matrix, matrix @ IN(g), atol=1e-12)


def test_a_large_basis_is_sampled_or_chosen_from():
    layer, mine = eq.EquivLinear(10 * IN, 10 * OUT), Figure()
    assert len(images(plot_basis(layer))) == 2 * 16
    assert plot_basis(layer, [7], figure=mine) is mine
    np.testing.assert_allclose(images(mine)[0], layer.basis(torch.eye(layer.basis.dim)[7]), atol=1e-6)


def test_escnn_irreps_keep_their_ids():
    rep = pytest.importorskip("escnn.group", reason="needs escnn").cyclic_group(4).regular_representation
    labels = plot_weight(eq.EquivLinear(rep, rep)).axes[1].get_xticklabels()
    assert [label.get_text() for label in labels] == ["trivial", "1", "2"]


def test_bad_input():
    basis = eq.GroupHomomorphismBasis(IN, OUT)
    with pytest.raises(ValueError, match=r"shape \(12, 8\), got \(8, 12\)"):
        plot_weight(basis, torch.zeros(8, 12))
    with pytest.raises(ValueError, match="got None"):
        plot_weight(basis)
    with pytest.raises(TypeError, match="got Linear"):
        plot_weight(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="from 0 to 15, got"):
        plot_basis(basis, [16])
    with pytest.raises(ValueError, match="share no irrep"):
        plot_basis(eq.GroupHomomorphismBasis(G.trivial_representation, G.standard_representation))


def test_matplotlib_and_the_random_state_are_left_alone():
    layer = eq.EquivLinear(IN, OUT)
    with matplotlib.rc_context():
        settings, state = matplotlib.rcParams.copy(), torch.get_rng_state()
        figure = plot_weight(layer)
        figure.savefig(io.BytesIO())
        # Read as a plain dict, since asking rcParams for the backend would choose one.
        assert dict(dict.items(matplotlib.rcParams)) == dict(dict.items(settings))
    assert torch.equal(torch.get_rng_state(), state)
    assert figure.canvas.manager is None  # Not one of pyplot's.
