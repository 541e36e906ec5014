"""Find tools by what they do. SQLite's full-text search, in memory, stems words and ranks by BM25."""

from kizuna_tools.catalog.search.ranking import Summary, search

__all__ = ["Summary", "search"]
