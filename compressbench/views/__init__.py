"""Charts, pages and tables. No arithmetic."""
