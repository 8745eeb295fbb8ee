site_name: thena
site_description: An asyncio-first, functional Python library for LLM agents.

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Overview: index.md
      - First steps: first-steps.md
      - What happens automatically: automatic.md
      - The thena command: command.md
      - A chat page: chat.md
      - Cookbook: cookbook.md
  - Build:
      - Agents: agents.md
      - Tools: tools.md
      - Pictures and documents: media.md
      - Workflows: workflows.md
      - Where a decision belongs: decisions.md
      - Vector memory: memory.md
      - MCP servers: mcp.md
  - Choose a model:
      - Models by name: models.md
      - Providers: providers.md
      - Rate limits: rates.md
      - A model in your process: local-model.md
      - Tool calls from any model: tool-calls.md
      - Parsers: parsers.md
      - Faults: faults.md
  - Run:
      - Running: running.md
      - Batches: batches.md
      - Questions to a person: pending-calls.md
      - Budgets: budgets.md
      - Long conversations: context.md
      - Plugins: plugins.md
      - Notebooks: notebooks.md
  - Inspect and test:
      - Logs, reports and events: recording.md
      - Reading a run in a browser: viewer.md
      - Testing: testing.md
      - Evals: evals.md
      - Diffs and forks: forks.md
      - Tracing: tracing.md
  - Deploy:
      - Security: security.md
      - Services: services.md
      - Durable runs: durable-runs.md
      - Threads: threads.md
      - A fleet on Temporal: temporal.md
      - Performance: performance.md
  - Look up:
      - Common problems: problems.md
      - Limits: limits.md
      - Reference: reference.md
      - Reference of the modules: reference-modules.md
      - The report format: report-format.md
      - The checkpoint format: checkpoint-format.md
      - Coming from ThenaJS: thenajs.md
      - Architecture: architecture.md
