site_name: runtape-sdk
site_description: Find out why an AI agent made a bad call, and prove the fix.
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
  - Find the cause:
      - recording.md
      - ablation.md
      - answers.md
      - sources.md
      - patches.md
      - diff.md
      - resume.md
      - triage.md
      - compare.md
  - Prove the fix:
      - fixes.md
      - regression.md
      - suites.md
      - audit.md
      - repro.md
  - In production:
      - guards.md
      - recovery.md
  - Show the evidence:
      - viewer.md
      - mcp.md
  - Connect:
      - providers.md
      - cost.md
      - integrations.md
      - importing.md
  - Reference:
      - api.md
      - cli.md
      - statistics.md
      - formats.md
      - limits.md
      - benchmarks.md
      - architecture.md
      - contributing.md
