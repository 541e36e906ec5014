site_name: kizuna_tools
site_dir: build/manual
strict: true
# Links name whole files, so the site can be opened from the disk.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme would fetch its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Learn:
      - Overview: overview.md
      - tutorial.md
      - demo.md
      - states.md
      - glossary.md
  - Guides:
      - Tools:
          - declaring.md
          - running.md
          - results.md
          - queries.md
          - search.md
          - background.md
          - targets.md
          - testing.md
      - Approval:
          - approvals.md
          - batches.md
          - previews.md
          - admin.md
          - history.md
      - Chat:
          - assistant.md
          - widget.md
          - providers.md
          - cards.md
          - usage.md
          - feedback.md
          - evaluating.md
      - Other clients:
          - mcp.md
          - mcp-apps.md
          - oauth.md
          - front-ends.md
          - clients.md
          - streams.md
      - Production:
          - security.md
          - deployment.md
          - switch.md
          - tenants.md
          - tracing.md
      - troubleshooting.md
  - Reference:
      - Public names: reference.md
      - settings.md
      - checks.md
      - assistant-protocol.md
      - figures.md
      - changelog.md
      - architecture.md
      - contributing.md
