"""The queue's tables, and one module of SQL for each operation on them."""
