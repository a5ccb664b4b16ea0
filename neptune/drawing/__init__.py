"""HTML pages, tables, JSON and the colours that all figures share. It knows nothing of events."""
