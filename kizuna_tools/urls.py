from django.urls import include, path

from kizuna_tools.api import views

app_name = "kizuna_tools"

urlpatterns = [
    path("", views.ToolListView.as_view(), name="tools"),
    path("run/<str:name>/", views.RunView.as_view(), name="run"),
    path("calls/", views.CallListView.as_view(), name="calls"),
    path("calls/answer/", views.AnswerManyView.as_view(), name="answer_many"),
    path("calls/<str:record_id>/", views.CallView.as_view(), name="call"),
    path("calls/<str:record_id>/answer/", views.AnswerView.as_view(), name="answer"),
    path("approvals/", include("kizuna_tools.pages.urls")),
]
