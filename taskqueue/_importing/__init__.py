"""CSV and JSON Lines import: `reader` yields rows, and `importer` adds a task for each."""
