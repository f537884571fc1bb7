"""The engine: a basis of the equivariant linear maps between two representations."""

from .homomorphism import GroupHomomorphismBasis, IsotypicTensorCache

__all__ = ["GroupHomomorphismBasis", "IsotypicTensorCache"]
