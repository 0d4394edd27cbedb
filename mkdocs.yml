site_name: fuzzyfit
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
nav:
  - index.md
  - app.md
  - Worked examples:
      - example-soil.md
      - example-weather.md
      - example-comparison.md
  - Your data:
      - formulas.md
      - files.md
      - preparing-data.md
      - large-data.md
  - Methods:
      - methods.md
      - least-squares.md
      - penalties.md
      - clusterwise.md
      - robust.md
      - anfis.md
      - ensemble.md
      - linear-programs.md
      - own-method.md
      - scikit-learn.md
      - papers.md
      - fuzzyreg.md
      - iregression.md
  - Results:
      - validation.md
      - comparison.md
      - inputs-that-matter.md
      - outliers.md
      - intervals.md
      - reports.md
  - Reference:
      - commands.md
      - api.md
      - model-file.md
      - limits.md
      - performance.md
      - architecture.md
