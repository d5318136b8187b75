"""The dashboard, for staff users: `path("tasks/", include("taskqueue.django.urls"))`."""

from django.urls import path

from taskqueue.django._dashboard import serve_dashboard

app_name = "taskqueue"
urlpatterns = [
    path("", serve_dashboard, name="dashboard"),
    path("<path:page_path>", serve_dashboard, name="dashboard"),
]
