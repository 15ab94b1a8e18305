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
            extensions: [docs/api_reference.py]
            show_root_heading: true
            show_source: false
            members_order: source
            inherited_members: [forward, reset_state, save_pretrained, labels, show]
            filters: ["!^_"]
nav:
  - index.md
  - "Guides: start":
      - from-the-book.md
      - from-pytorch.md
      - examples.md
  - "Guides: differentiate":
      - autodiff.md
      - numpy.md
      - scipy.md
      - libraries.md
      - complex.md
      - custom-rules.md
      - graphs.md
  - "Guides: train":
      - training.md
      - layers.md
      - losses.md
      - optimizers.md
      - data.md
      - image-folders.md
      - vision.md
      - sequences.md
      - transformers.md
      - pretrained.md
      - saving.md
      - onnx.md
  - "Guides: go faster":
      - performance.md
      - compile.md
      - loops.md
      - gpu.md
      - distributed.md
  - Reference:
      - reference/core.md
      - reference/functions.md
      - reference/autodiff.md
      - reference/numpy.md
      - reference/networks.md
      - reference/data.md
      - reference/training.md
      - reference/compile.md
      - reference/utils.md
      - reference/checkpoint-format.md
      - architecture.md
