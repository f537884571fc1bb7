site_name: eqlayers
theme: {font: false}
nav:
  - index.md
  - first-model.md
  - symmetry.md
  - basis.md
  - storage.md
  - initialization.md
  - layers.md
  - attention.md
  - convolutions.md
  - robots.md
  - points.md
  - molecules.md
  - checking.md
  - experiments.md
  - own-data.md
  - studies.md
  - monitoring.md
  - accuracy.md
  - saving.md
  - performance.md
  - migrating.md
  - e3nn.md
  - api.md
  - contributing.md
validation: {anchors: warn, omitted_files: warn}
markdown_extensions: [pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
