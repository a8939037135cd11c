"""`Report`, with its file, charts and pages. They hold no arithmetic."""
