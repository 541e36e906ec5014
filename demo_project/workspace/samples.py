"""The sample accounts and what their workspaces start with."""

from dataclasses import dataclass
from datetime import timedelta
from random import Random

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _
from rest_framework.authtoken.models import Token

from demo_project.workspace.models import Membership, Role, SignUpCount, Workspace

PASSWORD = "sample-password"


@dataclass(frozen=True)
class Account:
    username: str
    workspace: str
    role: Role
    purpose: Promise


ACCOUNTS = (
    Account("member", "Acme", Role.MEMBER, _("Start here. Needs a manager for refunds over 100")),
    Account("manager", "Acme", Role.MANAGER, _("Approves Acme’s refunds in admin")),
    Account("owner", "Acme", Role.OWNER, _("May delete Acme, and sees all of admin")),
    Account("other-member", "Globex", Role.MEMBER, _("Works in another workspace")),
    Account("other-manager", "Globex", Role.MANAGER, _("Never sees Acme’s approvals")),
)


@transaction.atomic
def seed() -> None:
    """Make whatever is missing, and change nothing that is there."""
    for account in ACCOUNTS:
        workspace, is_new = Workspace.objects.get_or_create(name=account.workspace)
        if is_new:
            _add_sign_ups(workspace)
        user = _user(account)
        Token.objects.get_or_create(user=user)
        Membership.objects.get_or_create(user=user, defaults={"workspace": workspace, "role": account.role})


def _user(account: Account) -> User:
    defaults = {
        "email": f"{account.username}@example.com",
        "password": lambda: make_password(PASSWORD),
        # A manager needs no permission in admin: `approvers` decides which calls they see there.
        "is_staff": account.role != Role.MEMBER,
        "is_superuser": account.role == Role.OWNER,
    }
    return User.objects.get_or_create(username=account.username, defaults=defaults)[0]


def _add_sign_ups(workspace: Workspace) -> None:
    chance, month = Random(workspace.name), timezone.localdate().replace(day=1)
    for age in range(12):
        month = (month - timedelta(days=1)).replace(day=1)
        count = round(240 * 0.87**age * chance.uniform(0.88, 1.12))
        SignUpCount.objects.create(workspace=workspace, month=month, count=count)
