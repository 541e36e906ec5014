"""The test project with a schema for each tenant. The public schema has none of its tables."""

from tests.project.settings import *  # noqa: F403
from tests.project.settings import DATABASES, INSTALLED_APPS, MIDDLEWARE

SHARED_APPS = ["django_tenants", "tests.tenants.customers"]
TENANT_APPS = [*(app for app in INSTALLED_APPS if app not in ("oauth2_provider", "tests.shop")), "reversion"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
MIDDLEWARE = ["tests.tenants.site.choose_tenant", *MIDDLEWARE, "reversion.middleware.RevisionMiddleware"]
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
TENANT_SUBFOLDER_PREFIX = "customers"
ROOT_URLCONF = "tests.tenants.site"
