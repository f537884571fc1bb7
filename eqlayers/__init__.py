"""Exactly equivariant PyTorch layers for any compact group."""

from . import groups
from .basis import GroupHomomorphismBasis, IsotypicTensorCache
from .checks import assert_equivariant, equivariance_error
from .freezing import freeze
from .nn.activation import EquivActivation
from .nn.attention import EquivMultiheadAttention
from .nn.batch_norm import EquivBatchNorm1d
from .nn.bilinear import EquivBilinear
from .nn.dead import DeadOutputWarning
from .nn.dropout import EquivDropout
from .nn.linear import EquivLinear
from .nn.mlp import EquivMLP
from .nn.normalization import EquivLayerNorm, EquivRMSNorm
from .nn.pooling import InvariantPool
from .nn.positions import EquivPositionalEmbedding, EquivRotaryEmbedding
from .nn.storage import constrain, convert_storage, project_
from .nn.transformer import EquivTransformerDecoderLayer, EquivTransformerEncoderLayer
from .report import equivariance_report
from .symmetry import Group, Representation, as_representation, direct_sum

__all__ = [
    "DeadOutputWarning",
    "EquivActivation",
    "EquivBatchNorm1d",
    "EquivBilinear",
    "EquivDropout",
    "EquivLayerNorm",
    "EquivLinear",
    "EquivMLP",
    "EquivMultiheadAttention",
    "EquivPositionalEmbedding",
    "EquivRMSNorm",
    "EquivRotaryEmbedding",
    "EquivTransformerDecoderLayer",
    "EquivTransformerEncoderLayer",
    "Group",
    "GroupHomomorphismBasis",
    "InvariantPool",
    "IsotypicTensorCache",
    "Representation",
    "as_representation",
    "assert_equivariant",
    "constrain",
    "convert_storage",
    "direct_sum",
    "equivariance_error",
    "equivariance_report",
    "freeze",
    "groups",
    "project_",
]
