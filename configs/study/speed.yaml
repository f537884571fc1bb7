# Our layers beside plain torch and whichever of escnn, symm-learning and e3nn are installed.
_target_: eqlayers.experiments.studies.speed.run_study
# Also: compiled (needs a C++ compiler), scaling (ten times the size), large (for a GPU), random.
suites: [headline, setup, widths, batches, groups, layouts, small_layers, training, inference, threads]
seconds: 2.0  # of timing for each case
device: auto  # cuda if there is one
dtype: float32
onednn: true  # false keeps our products on the library that nn.Linear uses
warm_heap: true  # false leaves glibc's allocator as it is, page faults and all
random_cases: 30  # for the random suite, drawn from `seed`
random_max_width: 1024
