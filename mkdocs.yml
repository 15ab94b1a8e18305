site_name: DeZero
theme: readthedocs
exclude_docs: |
  *.dot
  *.py
validation:
  links:
    not_found: info # Some lead to examples/; the tests check every link.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fence_doctests.py]
            show_submodules: true
            show_root_heading: true
            show_source: false
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Manual:
      - autodiff.md
      - graphs.md
      - numpy.md
      - training.md
      - saving.md
      - data.md
      - vision.md
      - transformers.md
      - compile.md
      - gpu.md
      - distributed.md
      - performance.md
      - from-the-book.md
      - architecture.md
  - API reference:
      - reference/core.md
      - reference/functions.md
      - reference/autodiff.md
      - reference/networks.md
      - reference/data.md
      - reference/training.md
      - reference/compile.md
      - reference/utils.md
