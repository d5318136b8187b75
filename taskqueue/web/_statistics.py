"""The statistics page: runs, failure rate, duration and wait by handler."""

from datetime import timedelta

from flask import Blueprint, render_template

from taskqueue._model.text import format_percentage
from taskqueue.web._view_helpers import get_period_name, get_queue

blueprint = Blueprint("statistics", __name__)

_PERIODS = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=30),
}


@blueprint.get("/statistics")
def show_statistics() -> str:
    period = get_period_name(_PERIODS)
    return render_template(
        "statistics.html",
        statistics=get_queue().admin.get_statistics(_PERIODS[period]),
        period=period,
        periods=_PERIODS,
        format_percentage=format_percentage,
        refresh_seconds=10,
    )
