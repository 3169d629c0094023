site_name: jsparse
theme:
  name: readthedocs
  highlightjs: false
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
nav:
  - index.md
  - install.md
  - model.md
  - sharp-edges.md
  - coming-from.md
  - prepared.md
  - learning.md
  - graphs.md
  - points.md
  - linalg.md
  - jacobians.md
  - factorizations.md
  - eigenvalues.md
  - gpu.md
  - sharding.md
  - files.md
  - performance.md
  - benchmarks.md
  - reference.md
  - architecture.md
markdown_extensions: [tables, fenced_code]
hooks: [docs/contents.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference.py]
            merge_init_into_class: true
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            inherited_members: false
            show_source: false
            show_root_heading: true
            heading_level: 3
            show_overloads: false
            docstring_section_style: list
            show_bases: false
            show_attribute_values: false
            show_labels: false
            filters: ["!^_"]
