# @package _global_
model:
  _target_: eqlayers.experiments.networks.VisionTransformer
  patch_size: 4  # it must divide the size of the images
  width: 64  # rounded up to whole regular fields
  num_layers: 3
  num_heads: 2
  dim_feedforward: 128
  dropout: 0.0
  activation: gelu
  norm_first: true
  storage: coefficients  # or dense

image_lr: 0.004  # task=images takes it for optimizer.lr; its own is too high for a transformer
