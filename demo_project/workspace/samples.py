"""The sample accounts and what their workspaces start with."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from random import Random

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _
from rest_framework.authtoken.models import Token

from demo_project.workspace.models import Membership, Order, Product, Role, SignUpCount, Workspace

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

ORDERS = {"Acme": 3000, "Globex": 200}
PRODUCTS = {
    "Tea": "Sencha, Earl Grey, Darjeeling, Jasmine pearls, Matcha, Assam, Genmaicha, Rooibos, Hojicha, "
    "Ceylon, Chamomile, Masala chai, Oolong, Peppermint, Gyokuro, Lapsang souchong, Pu-erh, White peony, "
    "Keemun, Kukicha, Nilgiri, Yerba mate, Hibiscus, Gunpowder",
    "Coffee": "House blend, Espresso roast, Yirgacheffe, Huila, Sumatra, Antigua, Santos, Decaf",
    "Cups": "Stoneware mug, Espresso cup, Tea bowl, Travel cup",
    "Equipment": "Teapot, Kettle, Hand grinder, Bamboo whisk",
}


@transaction.atomic
def seed() -> None:
    """Make whatever is missing, and change nothing that is there."""
    for account in ACCOUNTS:
        workspace, is_new = Workspace.objects.get_or_create(name=account.workspace)
        if is_new:
            _add_sign_ups(workspace)
        if not workspace.products.exists():
            _add_shop(workspace)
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


def _add_shop(workspace: Workspace) -> None:
    """Add the products, and a year of orders for them."""
    chance, today, count = Random(workspace.name), timezone.localdate(), ORDERS[workspace.name]
    products = Product.objects.bulk_create(
        Product(
            workspace=workspace,
            sku=f"{category[:3].upper()}-{number}",
            name=name,
            category=category,
            price=Decimal(chance.randrange(6, 24)) + Decimal(chance.choice(["0.25", "0.49", "0.80", "0.95"])),
        )
        for category, names in PRODUCTS.items()
        for number, name in enumerate(names.split(", "), 101)
    )
    Order.objects.bulk_create(
        Order(
            product=product,
            number=1001 + index,
            placed_on=today - timedelta(days=365 * (count - index) // count),
            quantity=(quantity := chance.randint(1, 5)),
            total=quantity * product.price,
        )
        for index, product in enumerate(chance.choices(products, k=count))
    )
