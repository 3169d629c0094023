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
  - learning.md
  - graphs.md
  - linalg.md
  - factorizations.md
  - eigenvalues.md
  - gpu.md
  - sharding.md
  - files.md
  - performance.md
  - reference.md
  - architecture.md
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference.py]
            show_if_no_docstring: true
            docstring_options: {warn_missing_types: false}
            inherited_members: false
            show_source: false
            show_root_heading: true
            show_bases: false
            show_attribute_values: false
            show_labels: false
            filters: ["!^_"]
