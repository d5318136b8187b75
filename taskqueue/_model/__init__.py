"""Tasks, payloads, the retry policy and errors: values and rules, with no I/O."""
