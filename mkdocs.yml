site_name: dermtail
use_directory_urls: false # The built site also opens as files, with no server.
hooks: [tools/site_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.details
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - install.md
  - tutorial.md
  - Guides:
      - guides/ready-made.md
      - At your clinic:
          - guides/clinic.md
          - guides/adapting.md
          - guides/decisions.md
          - guides/explanations.md
          - guides/evaluation.md
          - guides/privacy.md
          - guides/serving.md
          - guides/onnx.md
      - Training your own model:
          - guides/data.md
          - guides/audit.md
          - guides/training.md
          - guides/backbones.md
          - guides/cases.md
          - guides/sources.md
          - guides/long-runs.md
          - guides/python.md
      - The two papers:
          - guides/long-tail.md
          - guides/fusion.md
  - Reference:
      - Commands: reference/commands.md
      - Recipe keys: reference/recipe-keys.md
      - Python: reference/python.md
      - Outputs: reference/outputs.md
      - The model folder: reference/model-folder.md
      - Methods: reference/methods.md
      - Intervals: reference/intervals.md
  - results.md
  - Benchmarks:
      - benchmarks/README.md
      - benchmarks/generalisation/README.md
      - benchmarks/clinics.md
      - benchmarks/ingredients.md
      - benchmarks/lesions.md
      - benchmarks/long-tail.md
      - benchmarks/fusion.md
      - benchmarks/checks.md
      - benchmarks/intervals.md
      - benchmarks/agreement.md
      - benchmarks/speed.md
      - benchmarks/scale/README.md
      - benchmarks/isic2018/README.md
      - benchmarks/milk10k/README.md
  - glossary.md
  - contributing.md
  - architecture.md
