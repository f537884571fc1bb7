"""Networks that choose their own hidden fields, and take on those of a checkpoint."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import nn

from ..functional.pointwise import Activation
from ..nn.activation import EquivActivation
from ..nn.gated import GatedProducts
from ..nn.linear import EquivLinear
from ..nn.module import EquivModule
from ..plans import hidden as plans
from ..plans.catalogue import Catalogue
from ..plans.gains import Emphasis
from ..plans.hidden import HiddenLayer
from ..plans.hidden_choice import choose_layers
from ..symmetry import Representation, RepresentationLike, as_representation
from ..symmetry.matrices import read_count
from ..symmetry.representation import check_same_group
from ..weights.records import Record, fingerprint, portable
from ..weights.replacement import become


class WithHiddenLayers(EquivModule):
    """A module with hidden layers between `in_rep` and `out_rep`. A subclass says in `build` what goes around them.

    Attributes:
        hidden: The widths and the representations that were asked for.
    """

    def choose_hidden(self, hidden: Sequence[int | RepresentationLike], **needs: Any) -> dict[str, nn.Module]:
        """The submodules for the default hidden fields. `needs` go to `choose_layers`."""
        self.hidden = [
            read_count(entry, "A hidden width") if isinstance(entry, Integral | float) else as_representation(entry)
            for entry in hidden
        ]
        catalogue = self.catalogue()
        check_same_group(*catalogue.sources)
        layers = choose_layers(catalogue, self.hidden, **needs)
        self._described = plans.describe(layers, catalogue)
        return self.build(layers, catalogue, device=self._template.device, dtype=self._template.dtype)

    def build(self, layers: Sequence[HiddenLayer], catalogue: Catalogue, **where: Any) -> dict[str, nn.Module]:
        """The submodules that depend on the hidden fields, by their dotted names."""
        raise NotImplementedError

    def catalogue(self) -> Catalogue:
        given = [entry for entry in self.hidden if isinstance(entry, Representation)]
        return Catalogue([self.in_rep, self.out_rep, *given])

    def nonlinearity(
        self, layer: HiddenLayer, catalogue: Catalogue, activation: Activation, emphasis: Emphasis, **where: Any
    ) -> EquivModule:
        """The nonlinearity of a hidden layer. A linear layer leads to its `in_rep`. Only gates take the emphasis."""
        if layer.gated:
            return GatedProducts(layer, len(self.hidden), activation, emphasis, **where)
        return EquivActivation(layer.pointwise_rep(catalogue), activation, **where)

    def architecture(self) -> Record:
        return {"hidden": {"asked": self._asked(), **self._described}}

    def _asked(self) -> list[Any]:
        """The widths, and the fingerprints of the representations."""
        return [portable(fingerprint(entry)) if isinstance(entry, Representation) else entry for entry in self.hidden]

    def _saved_layers(self, record: Record) -> tuple[list[HiddenLayer], Catalogue] | None:
        """The layers of a record, if the same call gave other ones then than now.

        A checkpoint of another call changes nothing here, so that the submodules refuse it as torch's would.
        """
        saved = record["hidden"]
        if saved["asked"] != self._asked() or saved == self.architecture()["hidden"]:
            return None
        catalogue = self.catalogue()
        plans.restore(self._described, catalogue)  # So that equal fields are described by equal recipes.
        layers = plans.restore(saved, catalogue)
        return None if plans.describe(layers, catalogue) == self._described else (layers, catalogue)

    def means_the_same(self, record: Record) -> bool:
        return self._saved_layers(record) is None

    def parts_for(self, record: Record) -> Mapping[str, nn.Module]:
        saved = self._saved_layers(record)
        return {} if saved is None else self.build(*saved, device="meta", dtype=self._template.dtype)

    def restore(self, record: Record) -> None:
        if (saved := self._saved_layers(record)) is None:
            return
        device = self._template.device
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            parts = self.build(*saved, device="meta" if device.type == "meta" else "cpu", dtype=self._template.dtype)
        for name, new in parts.items():
            old = self.get_submodule(name)
            if isinstance(old, EquivModule) and isinstance(new, EquivModule):
                if isinstance(old, EquivLinear) and isinstance(new, EquivLinear):
                    new.convert(old.storage)
                become(old, new.to(device))
        self._described = plans.describe(*saved)
