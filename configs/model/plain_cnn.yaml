# The baseline without symmetry. task=images augments it, unless augment=false.
_target_: eqlayers.experiments.networks.plain_cnn
widths: [32, 64, 128]
depth: 2
kernel_size: 3
head: 256
