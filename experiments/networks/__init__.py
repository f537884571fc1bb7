"""The networks of the `model` configs, the scaling around them, and their losses."""

from .builders import SetTransformer, equivariant_mlp, plain_mlp
from .message_passing import MessagePassing
from .vision import VisionTransformer, cnn, plain_cnn

__all__ = ["MessagePassing", "SetTransformer", "VisionTransformer", "cnn", "equivariant_mlp", "plain_cnn", "plain_mlp"]
