_target_: eqlayers.experiments.networks.MessagePassing
channels: 32  # copies of each degree
max_degree: 3
num_layers: 3
radial_size: 8
radial_hidden: [16]
storage: coefficients  # or dense
