site_name: lambdapath
site_description: Lasso, ridge and elastic-net paths, with checked solutions and cross-validation
site_dir: build/site
strict: true

# The site must work from a local folder, so it uses no web fonts and loads nothing from another host.
theme:
  name: material
  font: false
  icon:
    logo: material/lambda
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
extra_css: [assets/manual.css]
extra:
  generator: false
  polyfills: [assets/iframe-worker.js] # without a script of this name, the offline plugin fetches one

plugins:
  - offline
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^penalty$"]
            line_length: 2000 # a long signature wraps in the browser, and does not take a line for each argument
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # the same anchors as on GitHub

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home:
      - index.md
      - getting-started.md
  - Guide:
      - First steps:
          - guide/reading-a-path.md
          - guide/warm-starts.md
          - guide/from-glmnet.md
          - guide/from-scikit-learn.md
      - Setting up a model:
          - guide/families.md
          - guide/outliers-and-quantiles.md
          - guide/ordered-classes.md
          - guide/competing-risks.md
          - guide/penalties.md
          - guide/data-frames.md
          - guide/terms.md
          - guide/covariates.md
          - guide/genotypes.md
      - Choosing λ:
          - guide/cross-validation.md
          - guide/information-criteria.md
      - Checking a model:
          - guide/convergence.md
          - guide/evaluating.md
          - guide/stability-selection.md
          - guide/confidence-intervals.md
      - Using a model:
          - guide/predicting.md
          - guide/exporting.md
      - Other ways to run:
          - guide/command-line.md
          - guide/large-data.md
          - guide/gpus.md
  - Tutorials:
      - tutorials/salaries.md
      - tutorials/insurance.md
      - tutorials/survival.md
      - tutorials/forecast.md
      - tutorials/genes.md
      - tutorials/polygenic-score.md
  - Reference:
      - Python:
          - reference/index.md
          - reference/fitting.md
          - reference/results.md
          - reference/models.md
          - reference/evaluation.md
          - reference/estimators.md
          - reference/errors.md
      - reference/command-line.md
      - reference/objective.md
      - reference/saved-format.md
      - reference/performance.md
      - reference/bibliography.md
  - Internals:
      - internals/layout.md
      - internals/solver.md
      - internals/building.md
      - internals/testing.md
      - internals/extending.md
