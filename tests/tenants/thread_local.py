"""Tenants that a header names and a thread-local holds, with a router that gives each a database."""

import threading

local = threading.local()


def middleware(get_response):
    def set_tenant(request):
        local.tenant = request.headers["X-Tenant"]
        response = get_response(request)
        del local.tenant
        return response

    return set_tenant


def current(request):
    return local.tenant


class Router:
    def db_for_write(self, model, **hints):
        return getattr(local, "tenant", None)

    db_for_read = db_for_write
