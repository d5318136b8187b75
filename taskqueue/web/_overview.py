"""The overview page: health, counts, charts and workers."""

from collections import Counter

from flask import Blueprint, Response, render_template, request

from taskqueue.admin._counts import sum_counts
from taskqueue.web._charts import build_finished_chart, build_wait_chart
from taskqueue.web._view_helpers import get_period_name, get_queue, redirect_to

blueprint = Blueprint("overview", __name__)

_PERIODS = {"hour": (3600, 60), "day": (86400, 24)}  # Duration in seconds, and number of buckets.


@blueprint.get("/")
def show_overview() -> str:
    period = get_period_name(_PERIODS)
    admin, (period_seconds, bucket_count) = get_queue().admin, _PERIODS[period]
    run_buckets = admin.get_run_activity(period_seconds, buckets=bucket_count)
    has_runs = any(bucket.completed_by_type for bucket in run_buckets)
    # Tasks that finished before an upgrade, or by `mark_completed`, have no recorded runs.
    buckets = run_buckets if has_runs else admin.activity(period_seconds, buckets=bucket_count)
    return render_template(
        "overview.html",
        overview=admin.overview(),
        health=admin.health(),
        period=period,
        completed=sum_counts(bucket.completed for bucket in buckets),
        completed_by_type=sum((Counter(each.completed_by_type) for each in run_buckets), Counter()),
        failed=sum_counts(bucket.failed for bucket in buckets),
        finished_chart=build_finished_chart(buckets),
        wait_chart=build_wait_chart(buckets),
        refresh_seconds=5,
    )


@blueprint.post("/types/pause")
def pause_type() -> Response:
    task_type = request.args.get("type", "")
    get_queue().admin.pause_type(task_type)
    return redirect_to(
        ".show_overview", f"Type {task_type!r} is paused. Its running tasks continue."
    )


@blueprint.post("/types/resume")
def resume_type() -> Response:
    task_type = request.args.get("type", "")
    get_queue().admin.resume_type(task_type)
    return redirect_to(".show_overview", f"Type {task_type!r} was resumed.")
