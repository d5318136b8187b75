"""The measures of other suites that make up the feature table in docs/performance.md."""

from scripts.benchmarks.suites import django, limits, worker_scaling, workflows

MEASURES = [
    limits.measure_concurrency,
    workflows.measure_steps,
    workflows.measure_chain,
    workflows.measure_fan_in,
    limits.measure_lock_key,
    limits.measure_fairness,
    limits.measure_rate,
    django.measure_drain,
    worker_scaling.measure_many_workers,
]
