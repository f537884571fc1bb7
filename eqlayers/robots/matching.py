"""How well one mirror or turn maps a robot to itself, and where it does not."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..symmetry.matrices import Array, polar
from .bodies import Body, reach_of


class Tolerances(NamedTuple):
    """Lengths are shares of the robot's reach. Those for masses allow for what differs in real files."""

    length: float = 3e-3
    """It covers a half turn that is written as 3.14."""
    angle: float = 5e-3
    limit: float = 0.01
    """In radians, or as a share of the limit itself if that is more."""
    mass: float = 0.02
    centre: float = 0.01
    own_centre: float = 0.03
    """Of a body that is its own image. A trunk holds batteries and cables."""
    inertia: float = 0.2

    def times(self, factor: float) -> "Tolerances":
        return Tolerances(*(factor * value for value in self))


_GROSS_LENGTH, _GROSS_ANGLE, _GROSS_RANGE = 0.15, 0.2, 0.25
"""Beyond these, a candidate is no near miss. The last is a share of a joint's range."""

_MAX_NEAR_FAULTS = 2
"""One wrong number spoils the match of its body with the one before and the one after."""

_NEGLIGIBLE_MASS = 1e-4
"""As a share of the whole. Files give such masses to links that have none."""

_REFINEMENTS = 12


class Match:
    """Pairs each body with the one nearest to its image, and lists what differs.

    Attributes:
        partners: Where each body goes.
        faults: One sentence for each pair of bodies that differ. It is empty for a symmetry.
        is_gross: Whether the image is far from the robot.
    """

    def __init__(self, base: Body, matrix: Array, tolerances: Tolerances, is_exact: bool) -> None:
        self._reach, self._tolerances = reach_of(base), tolerances
        self._least_mass = _NEGLIGIBLE_MASS * sum(body.mass for body in base.subtree)
        self.matrix, self.is_gross, self.partners = matrix, False, {base: base}
        self._faults: dict[frozenset[Body], str] = {}
        for body in base.subtree:
            if body in self.partners:
                self._pair_children(body, self.partners[body])
        if not (is_exact or self.is_gross):
            self._refine()
        displaced: set[Body | None] = set()  # All that such a body carries differs too, and goes unsaid.
        for body, partner in self.partners.items():
            self.is_gross |= self._offset(body, partner) > _GROSS_LENGTH or self._tilt(body, partner) > _GROSS_ANGLE
            if body.parent in displaced:
                displaced.add(body)
            elif fault := next(self._in_place(body, partner), None):
                displaced.add(body)
                self._faults.setdefault(frozenset({body, partner}), fault + self._first_departure(body))
            elif fault := next(self._in_limits(body, partner), None) or next(self._in_mass(body, partner), None):
                self._faults.setdefault(frozenset({body, partner}), fault)
        self.faults = list(self._faults.values())

    @property
    def is_near_miss(self) -> bool:
        return not self.is_gross and 0 < len(self.faults) <= _MAX_NEAR_FAULTS

    def sign(self, body: Body) -> float:
        """The factor of the joint's position. The axis of a turning joint is a pseudovector."""
        alignment = (self.matrix @ body.axis) @ self.partners[body].axis
        return float(np.sign(alignment if body.slides else alignment * np.linalg.det(self.matrix)))

    def _pair_children(self, body: Body, partner: Body) -> None:
        if len(body.children) != len(partner.children):
            self.is_gross = True
            counts = f"{len(body.children)} and {len(partner.children)}"
            self._faults[frozenset({body, partner})] = f"{body.link_name} and {partner.link_name} carry {counts} joints"
        elif body.children:
            costs = self._distances(body.children, partner.children) if len(body.children) > 1 else [[0]]
            self.partners.update(zip(body.children, (partner.children[k] for k in linear_sum_assignment(costs)[1])))

    def _distances(self, bodies: list[Body], others: list[Body]) -> Any:
        """`(bodies, others)`: how far apart the joints and all that they carry lie."""

        def features(body: Body, matrix: Array) -> Array:
            axis, places = matrix @ body.axis, np.array([body.pivot, body.centroid]) @ matrix.T / self._reach
            return np.concatenate([places.ravel(), np.outer(axis, axis).ravel(), [len(body.subtree)]])

        return cdist([features(body, self.matrix) for body in bodies], [features(other, np.eye(3)) for other in others])

    def _gap(self, point: Array, other: Array) -> float:
        return float(np.linalg.norm(self.matrix @ point - other)) / self._reach

    def _offset(self, body: Body, other: Body) -> float:
        """How far the image of the joint lies from the other's axis."""
        gap: Array = self.matrix @ body.origin - other.origin
        return 0.0 if body.slides else float(np.linalg.norm(gap - (gap @ other.axis) * other.axis)) / self._reach

    def _tilt(self, body: Body, other: Body) -> float:
        return float(np.sqrt(max(body.axis @ body.axis - ((self.matrix @ body.axis) @ other.axis) ** 2, 0)))

    def _refine(self) -> None:
        """Fit the matrix to all joints by least distances, which a few misplaced ones do not move."""
        pairs: list[tuple[Array, Array]] = []
        for body, other in self.partners.items():
            pairs.append((body.pivot / self._reach, other.pivot / self._reach))
            pairs.append((body.axis, other.axis * np.sign((self.matrix @ body.axis) @ other.axis)))
        sources, targets = np.array(pairs).transpose(1, 0, 2)
        for _ in range(_REFINEMENTS):
            weights = 1 / (np.linalg.norm(sources @ self.matrix.T - targets, axis=1) + 1e-6)
            self.matrix = polar((targets.T * weights) @ sources + 1e-3 * self.matrix)  # Which settles a flat robot.

    def _in_place(self, body: Body, other: Body) -> Iterator[str]:
        if body.joint is None or other.joint is None:
            return
        misses = f"the image of {body.joint_name} misses {'itself' if body is other else other.joint_name} by"
        if body.joint.kind != other.joint.kind:
            yield f"{body.joint_name} is {body.joint.kind}, and {other.joint_name} is {other.joint.kind}"
        if (tilt := self._tilt(body, other)) > self._tolerances.angle:
            yield f"{misses} {np.degrees(np.arcsin(min(tilt, 1))):.2g}°"
        if (offset := self._offset(body, other)) > self._tolerances.length:
            yield f"{misses} {offset * self._reach:.2g} m"
        # Sensors sit anywhere on a trunk, or on one limb only. But if both limbs end in a frame, as a foot, they agree.
        if body is not other and min(len(body.poses), len(other.poses)) > 1:
            gaps = np.array([[self._gap(a, b) for b in other.frames.values()] for a in body.frames.values()])
            if (gap := min(gaps[-1].min(), gaps[:, -1].min())) > self._tolerances.length:
                tips = [list(own.frames)[-1] for own in (body, other)]
                yield f"the image of link {tips[0]!r} misses link {tips[1]!r} by {gap * self._reach:.2g} m"

    def _first_departure(self, body: Body) -> str:
        """A joint that is shifted along its own axis shows only in what it carries."""
        first, above = body, body.parent
        while above is not None and self._gap(above.origin, self.partners[above].origin) > self._tolerances.length:
            first, above = above, above.parent
        return "" if first is body else f", from {first.joint_name} and {self.partners[first].joint_name} on"

    def _in_limits(self, body: Body, other: Body) -> Iterator[str]:
        if body.joint is None or other.joint is None:
            return
        share, bounds = self._tolerances.limit, np.sort(self.sign(body) * body.joint.bounds) + 0.0
        least = self._tolerances.length * self._reach if body.slides else share
        if not np.allclose(bounds, other.joint.bounds, rtol=share, atol=least):
            self.is_gross |= bool(np.abs(bounds - other.joint.bounds).max() > _GROSS_RANGE * np.ptp(bounds))
            yield (
                f"the limits of {body.joint_name} become {bounds.tolist()}, and {other.joint_name} has "
                f"{other.joint.bounds.tolist()}"
            )
        if not np.allclose(body.joint.strength, other.joint.strength, rtol=share, atol=0):
            yield (
                f"effort, velocity, damping and friction are {body.joint.strength.tolist()} for {body.joint_name}, and "
                f"{other.joint.strength.tolist()} for {other.joint_name}"
            )

    def _in_mass(self, body: Body, other: Body) -> Iterator[str]:
        tolerances, mass = self._tolerances, max(body.mass, other.mass)
        if mass <= self._least_mass:
            return
        misses = f"the image of {body.link_name} misses {'itself' if body is other else other.link_name}"
        if abs(body.mass - other.mass) > tolerances.mass * mass + self._least_mass:
            yield f"the mass of {body.link_name} is {body.mass:.4g}, and that of {other.link_name} is {other.mass:.4g}"
        gap = self._gap(body.centre, other.centre)
        if gap > (tolerances.own_centre if body is other else tolerances.centre):
            yield f"{misses} by {gap * self._reach:.2g} m in its centre of mass{self._first_departure(body)}"
        size = np.linalg.norm(body.inertia) + mass * (Tolerances().centre * self._reach) ** 2
        change = np.linalg.norm(self.matrix @ body.inertia @ self.matrix.T - other.inertia) / size
        if change > tolerances.inertia:
            yield f"{misses} by {change:.0%} in its inertia"
