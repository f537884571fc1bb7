"""The networks of the `model` configs, the scaling around them, and their losses."""

from .builders import SetTransformer, equivariant_mlp, plain_mlp

__all__ = ["SetTransformer", "equivariant_mlp", "plain_mlp"]
