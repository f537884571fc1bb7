"""Exactly equivariant PyTorch layers for any compact group."""

from . import groups
from .basis import GroupHomomorphismBasis, IsotypicTensorCache
from .models.mlp import EquivMLP
from .models.transformer import EquivTransformerDecoderLayer, EquivTransformerEncoderLayer
from .nn.activation import EquivActivation
from .nn.attention import EquivMultiheadAttention
from .nn.batch_norm import EquivBatchNorm1d
from .nn.bilinear import EquivBilinear
from .nn.dead import DeadOutputWarning
from .nn.dropout import EquivDropout
from .nn.linear import EquivLinear
from .nn.module import EquivModule
from .nn.normalization import EquivLayerNorm, EquivRMSNorm
from .nn.pooling import InvariantPool
from .nn.positions import EquivPositionalEmbedding, EquivRotaryEmbedding
from .symmetry import Group, Representation, as_representation, direct_sum
from .tools.checks import assert_equivariant, equivariance_error
from .tools.freezing import freeze
from .tools.report import equivariance_report
from .tools.storage import constrain, convert_storage, project_

__all__ = [
    "DeadOutputWarning",
    "EquivActivation",
    "EquivBatchNorm1d",
    "EquivBilinear",
    "EquivDropout",
    "EquivLayerNorm",
    "EquivLinear",
    "EquivMLP",
    "EquivModule",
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
