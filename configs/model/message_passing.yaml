_target_: eqlayers.experiments.networks.MessagePassing
channels: 32  # copies of each degree
max_degree: 2
num_layers: 3
radial_size: 8
radial_hidden: [32]
storage: coefficients  # or dense
