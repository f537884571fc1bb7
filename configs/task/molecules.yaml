# @package _global_
defaults:
  - override /group: null
  - override /model: message_passing
  - override /optimizer: adam_forces

task:
  _target_: eqlayers.experiments.tasks.molecules
  file: ???  # frames with energies and forces, as extended XYZ or in another format of ASE's
  test_file: null  # without one, test_fraction of the frames is held out
  cutoff: 5.0  # in the file's unit of length
  energy_key: energy
  forces_key: forces
  energy_weight: 1.0  # of the energies in the loss, beside 1 for the forces
  val_fraction: 0.05
  test_fraction: 0.1
  seed: 0  # of the split

batch_size: 8
trainer:
  max_epochs: 60
