from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.authtoken.views import obtain_auth_token

from demo_project import carrier
from demo_project.assistant import helper
from demo_project.workspace import pages, samples

sign_in = LoginView.as_view(extra_context={"accounts": samples.ACCOUNTS, "password": samples.PASSWORD})

urlpatterns = [
    # What kizuna_tools adds
    path("assistant/", helper.urls),
    path("tools/", include("kizuna_tools.urls")),
    path("", include("kizuna_tools.mcp.urls")),
    path("", include("kizuna_tools.mcp.oauth.urls")),
    # The REST API, whose views are the tools
    path("api/", include("demo_project.workspace.api.urls")),
    path("api/token/", obtain_auth_token, name="token"),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs/", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
    # Pages
    path("", pages.home, name="home"),
    path("connect/", pages.connect, name="connect"),
    path("connect/revoke/", pages.revoke_token, name="revoke-token"),
    path("restore/", pages.restore, name="restore"),
    path("dashboard/<str:ticket>/", pages.dashboard, name="dashboard-page"),
    path("accounts/login/", sign_in, name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
    # Plays another company's API
    path("carrier/parcels/<str:number>/", carrier.parcel),
]
