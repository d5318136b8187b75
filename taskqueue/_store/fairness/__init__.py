"""The round-robin order of fairness keys. A queue that has none never imports this package.

Each key of each priority is one `sort_key` (see `index_columns.py`), so the keys of a priority
form a ring in the claim indexes. A task's turn is its key's position on that ring, plus
`KEYS_PER_PRIORITY` for each round. A cursor is the turn of the last task that was taken.
"""
