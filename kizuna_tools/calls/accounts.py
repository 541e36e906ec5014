"""Who `request.user` is to the library's rows. It need not be a row of the user model."""

from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Model


def account_of(user: Any) -> Any:
    """The row of the user model that `user` is or stands for, or None.

    A user made up from a token's claims stands for the account with its primary key, unless it gives
    another username.
    """
    if isinstance(user, get_user_model()):
        return user
    if isinstance(user, Model) or not is_person(user):
        return None
    remembered = getattr(user, "__dict__", {})
    if "_kizuna_account" not in remembered:
        remembered["_kizuna_account"] = _look_up(user)
    return remembered["_kizuna_account"]


def is_person(user: Any) -> bool:
    """Whether a later request can be told to come from the same user."""
    return bool(getattr(user, "is_authenticated", False)) and getattr(user, "pk", None) is not None


def external_id_of(user: Any) -> str:
    """What rows store for a person who has no account. Empty for anybody else."""
    if not is_person(user) or account_of(user):
        return ""
    return f"{user.__class__.__name__}:{user.pk}"


def identity_of(user: Any) -> str | None:
    """Equal for two users if they are the same person. None for nobody."""
    account = account_of(user)
    return str(account.pk) if account else external_id_of(user) or None


def username_of(user: Any) -> str:
    if not is_person(user):
        return ""
    return _own_name(account_of(user) or user) or str(user.pk)


def _own_name(user: Any) -> str:
    get_username = getattr(user, "get_username", None)
    return str((get_username() if get_username else getattr(user, "username", None)) or "")


def _look_up(user: Any) -> Any:
    model = get_user_model()
    try:
        account = model._default_manager.using(router.db_for_write(model)).filter(pk=user.pk).first()
    except (TypeError, ValueError, ValidationError):  # not a key of this model's kind
        return None
    return account if account and _own_name(user) in ("", _own_name(account)) else None
