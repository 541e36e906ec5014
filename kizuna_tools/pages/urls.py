from django.urls import path

from kizuna_tools.pages import views

urlpatterns = [
    path("", views.approvals, name="approvals"),
    path("batch-<str:batch_id>/", views.batch, name="approval-batch"),
    path("<str:record_id>/", views.approval, name="approval"),
    path("<str:record_id>/history.csv", views.history, name="approval-history"),
]
