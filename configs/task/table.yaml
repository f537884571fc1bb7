# @package _global_
defaults:
  - override /group: null

task:
  _target_: eqlayers.experiments.tasks.table
  spec: ???  # the YAML file that describes the table
  val_fraction: 0.1
  test_fraction: 0.2
  seed: 0  # of the split, which stays the same when the run's seed changes
