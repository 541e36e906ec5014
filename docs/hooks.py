"""MkDocs hooks that add the files outside docs/ to the site. Links are written as GitHub needs them."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
LICENCES = "kizuna_tools/assistant/static/kizuna_tools/chat/vendor/LICENSES.txt"

# Each file's path in the repository, and its path in the site.
OUTSIDE = {
    "README.md": "overview.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    LICENCES: LICENCES,
}


def on_files(files, config):
    for source, name in OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown, page, **kwargs):
    is_outside = page.file.src_uri in OUTSIDE.values()
    for source, name in OUTSIDE.items():
        markdown = markdown.replace(f"]({source}" if is_outside else f"](../{source}", f"]({name}")
    return markdown.replace("](docs/", "](") if is_outside else markdown
