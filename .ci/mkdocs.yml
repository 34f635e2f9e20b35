site_name: streamsample
docs_dir: ../docs
site_dir: ../build/site
strict: true
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - Guides:
      - streams.md
      - trees.md
      - decisions.md
      - tables.md
      - choosing.md
      - services.md
      - tools.md
      - Guarantees: guarantees.md
      - Moving from the peers: moving.md
  - Background:
      - benchmarks.md
      - The study: study.md
      - internals.md
  - Reference:
      - reference/streams.md
      - reference/batch.md
      - reference/service.md
      - reference/evaluate.md
