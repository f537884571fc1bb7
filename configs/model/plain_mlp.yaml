# The baseline without symmetry. Add augment=true for the augmented one.
_target_: eqlayers.experiments.networks.plain_mlp
hidden: [256, 256, 256]
activation: gelu
