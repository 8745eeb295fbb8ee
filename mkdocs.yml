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
  - Get started:
      - Overview: index.md
      - First steps: first-steps.md
      - The thena command: command.md
      - Cookbook: cookbook.md
  - Build an agent:
      - Agents: agents.md
      - Tools: tools.md
      - Pictures and documents: media.md
      - Running: running.md
  - Chat with it:
      - Conversations: threads.md
      - Approvals and questions: pending-calls.md
      - A chat page: chat.md
      - Your own front end: front-ends.md
  - Choose a model:
      - Models and providers: providers.md
      - A model on your machine: local-model.md
      - Tool calls from any model: tool-calls.md
  - Build something larger:
      - Workflows: workflows.md
      - Vector memory: memory.md
      - MCP servers: mcp.md
      - Plugins: plugins.md
  - See what went wrong:
      - Problems and limits: problems.md
      - Logs, reports and traces: recording.md
      - Reading a run in a browser: viewer.md
      - When a server fails: faults.md
      - What happens automatically: automatic.md
  - Know that a change helped:
      - Testing: testing.md
      - Evals: evals.md
      - Diffs and forks: forks.md
  - Go to production:
      - Security: security.md
      - Budgets and batches: budgets.md
      - Services: services.md
      - Durable runs: durable-runs.md
      - A fleet on Temporal: temporal.md
      - Performance: performance.md
  - Look something up:
      - Reference: reference.md
      - Reference of the modules: reference-modules.md
      - The report format: report-format.md
      - The checkpoint format: checkpoint-format.md
      - Architecture: architecture.md
