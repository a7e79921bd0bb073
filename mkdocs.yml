site_name: tf_flowops
theme:
  name: material
  font: false
  features: [content.code.copy]
use_directory_urls: false  # so that the built site also opens from disk
exclude_docs: |
  *.py
  !/examples/*.py
  __pycache__/
not_in_nav: |
  /bazel/
  /tests/
hooks: [docs/outside_files.py]
watch: [README.md, tf_flowops]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: public
            show_root_heading: true
            show_submodules: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # One entry may describe several arguments, as in "first, second: ...".
              warn_unknown_params: false
              warn_missing_types: false

nav:
  - Home: index.md
  - Tasks:
      - two_images.md
      - video.md
      - slow_motion.md
      - stabilizing.md
      - tracking.md
      - stereo.md
      - volumes.md
      - measuring.md
      - using_layers.md
      - train_a_model.md
      - own_network.md
      - porting.md
      - deployment.md
  - Setting up:
      - building.md
      - troubleshooting.md
      - CHANGELOG.md
  - Ops:
      - ops/index.md
      - conventions.md
      - ops/correlation.md
      - ops/warp.md
      - ops/softsplat.md
      - ops/forward_warp.md
      - ops/downsample.md
      - ops/prroi_pool.md
      - ops/sparse_conv2d.md
      - ops/deform_conv2d.md
      - ops/lookup.md
      - ops/convex_upsample.md
  - Models:
      - models.md
      - model_card.md
      - estimating.md
      - training.md
      - own_training.md
      - evaluating.md
      - pruning.md
  - Tools:
      - commands.md
      - files.md
      - data.md
      - toolkit.md
  - Speed:
      - performance.md
      - performance_tables.md
  - Inside:
      - CONTRIBUTING.md
      - architecture.md
      - Kernels:
          - kernels/index.md
          - kernels/correlation.md
          - kernels/lookup.md
          - kernels/sampling.md
          - kernels/splatting.md
          - kernels/convolutions.md
          - kernels/worlds.md
  - API:
      - api/ops.md
      - api/layers.md
      - api/models.md
      - api/training.md
      - api/data.md
      - api/toolkit.md
      - api/compat.md
      - api/reference.md
