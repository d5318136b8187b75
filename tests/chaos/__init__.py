"""The chaos run behind `scripts/chaos`: inject faults under load, then check the invariants."""
