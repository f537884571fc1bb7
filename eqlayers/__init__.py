"""Exactly equivariant PyTorch layers for any compact group."""

from . import groups, robots, stats
from .basis import GroupHomomorphismBasis, IsotypicTensorCache
from .functional.harmonics import spherical_harmonics
from .models.mlp import EquivMLP
from .models.transformer import EquivTransformerDecoderLayer, EquivTransformerEncoderLayer
from .nn.activation import EquivActivation
from .nn.attention import EquivMultiheadAttention
from .nn.batch_norm import EquivBatchNorm1d, EquivBatchNorm2d, EquivBatchNorm3d
from .nn.bilinear import EquivBilinear
from .nn.convolution import EquivConv1d, EquivConv2d, EquivConv3d
from .nn.dead import DeadOutputWarning
from .nn.dropout import EquivDropout
from .nn.film import EquivFiLM
from .nn.fourier import EquivFourierActivation
from .nn.gate import EquivGate
from .nn.graph_convolution import EquivGraphConv
from .nn.invariant_parameter import InvariantParameter
from .nn.linear import EquivLinear
from .nn.module import EquivModule
from .nn.normal import EquivNormal
from .nn.normalization import EquivLayerNorm, EquivRMSNorm
from .nn.normalizer import EquivNormalizer
from .nn.patches import EquivGridPositions, EquivPatchEmbedding
from .nn.pooling import InvariantMaxPool, InvariantPool
from .nn.positions import EquivPositionalEmbedding, EquivRotaryEmbedding
from .nn.recurrent import EquivGRU, EquivLSTM
from .nn.resampling import (
    EquivAvgPool1d,
    EquivAvgPool2d,
    EquivAvgPool3d,
    EquivMaxPool1d,
    EquivMaxPool2d,
    EquivMaxPool3d,
    EquivUpsample,
)
from .nn.restriction import EquivRestriction
from .nn.tensor_product import EquivTensorProduct
from .nn.transposed_convolution import EquivConvTranspose1d, EquivConvTranspose2d, EquivConvTranspose3d
from .symmetry import Group, Representation, as_representation, direct_sum
from .tools import scripting  # noqa: F401  # It gives the layers their hook for `torch.jit.script`.
from .tools.checks import assert_equivariant, equivariance_error
from .tools.freezing import freeze
from .tools.report import equivariance_report
from .tools.storage import constrain, convert_storage, project_

__all__ = [
    "DeadOutputWarning",
    "EquivActivation",
    "EquivAvgPool1d",
    "EquivAvgPool2d",
    "EquivAvgPool3d",
    "EquivBatchNorm1d",
    "EquivBatchNorm2d",
    "EquivBatchNorm3d",
    "EquivBilinear",
    "EquivConv1d",
    "EquivConv2d",
    "EquivConv3d",
    "EquivConvTranspose1d",
    "EquivConvTranspose2d",
    "EquivConvTranspose3d",
    "EquivDropout",
    "EquivFiLM",
    "EquivFourierActivation",
    "EquivGRU",
    "EquivGate",
    "EquivGraphConv",
    "EquivGridPositions",
    "EquivLSTM",
    "EquivLayerNorm",
    "EquivLinear",
    "EquivMLP",
    "EquivMaxPool1d",
    "EquivMaxPool2d",
    "EquivMaxPool3d",
    "EquivModule",
    "EquivMultiheadAttention",
    "EquivNormal",
    "EquivNormalizer",
    "EquivPatchEmbedding",
    "EquivPositionalEmbedding",
    "EquivRMSNorm",
    "EquivRestriction",
    "EquivRotaryEmbedding",
    "EquivTensorProduct",
    "EquivTransformerDecoderLayer",
    "EquivTransformerEncoderLayer",
    "EquivUpsample",
    "Group",
    "GroupHomomorphismBasis",
    "InvariantMaxPool",
    "InvariantParameter",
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
    "robots",
    "spherical_harmonics",
    "stats",
]
