"""The studies of `eqlayers study=NAME`. Each is a function of `(cfg, run, **options)`, named in `configs/study/`."""
