"""A Django service in one file, with no installed apps and no database. Run it with a port and a key."""

import sys
from wsgiref.simple_server import make_server

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path

if __name__ == "__main__":
    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["127.0.0.1"],
        REST_FRAMEWORK={"UNAUTHENTICATED_USER": None},
    )
    application = get_wsgi_application()

    from rest_framework.permissions import IsAuthenticated
    from rest_framework.views import APIView

    from kizuna_tools import ToolResponse, tool_context
    from kizuna_tools.services import IdentityAuthentication

    class Authentication(IdentityAuthentication):
        component = "mail"
        key = sys.argv[2]

    class Whoami(APIView):
        authentication_classes = [Authentication]
        permission_classes = [IsAuthenticated]

        def get(self, request):
            return ToolResponse([request.user.user_id, tool_context(request).device], f"**{request.user}**")

    urlpatterns = [path("whoami/", Whoami.as_view())]
    make_server("127.0.0.1", int(sys.argv[1]), application).serve_forever()
