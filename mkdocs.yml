site_name: runtape-sdk
site_description: Find out why an AI agent went wrong, and prove the fix.
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another host
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
nav:
  - Overview: index.md
  - Quick start: quickstart.md
  - Tutorials:
      - bad-call.md
      - wrong-answer.md
      - change.md
      - many-failures.md
  - Guides:
      - recording.md
      - providers.md
      - integrations.md
      - importing.md
      - cost.md
      - ablation.md
      - triage.md
      - diff.md
      - patches.md
      - resume.md
      - fixes.md
      - regression.md
      - compare.md
      - suites.md
      - audit.md
      - guards.md
      - recovery.md
      - viewer.md
      - repro.md
      - mcp.md
  - Reference:
      - API reference: api.md
      - Command line: cli.md
      - statistics.md
      - formats.md
      - limits.md
      - benchmarks.md
  - Development:
      - architecture.md
      - contributing.md
