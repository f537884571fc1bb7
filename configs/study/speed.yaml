# Our layers beside plain torch and whichever of escnn, symm-learning and e3nn are installed.
_target_: eqlayers.experiments.studies.speed.run_study
# Also: every_layer and compiled (both need a C++ compiler), scaling (ten times the size), large (for a GPU), random,
# random_models, random_convolutions.
suites: [headline, models, command, convolutions, policies, molecules, irreps, setup, widths, batches, groups, layouts,
  small_layers, training, inference, threads]
seconds: 2.0  # of timing for each case
device: auto  # cuda if there is one
dtype: float32
onednn: true  # false keeps our products on the library that nn.Linear uses
warm_heap: false  # true makes glibc keep all freed memory, so that no rival pays for page faults
frames: null  # for the suite molecules: a file of atoms in Å, in place of made-up ones
ways: null  # for the suite every_layer: some columns of its table, such as [Small,Large]
page: null  # a Markdown file whose tables are to be replaced, such as docs/performance.md
random_cases: 30  # for the random suites, drawn from `seed`
random_max_width: 1024
