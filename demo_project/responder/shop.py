"""Scripts for whole jobs. As for a model, the rows stay on the server, and only the outcome comes back."""

from decimal import Decimal
from typing import Any

from demo_project.responder.turns import Call, Script, counted, plain, why_not
from demo_project.workspace.prompts import spreadsheet_url

_GROUPS = {
    "category": '"product.category"',
    "product": '"product.name"',
    "month": "strftime(placed_on, '%Y-%m')",
}


def total(group: str) -> Script:
    group = group.lower() or "category"
    sql = (
        f'select {_GROUPS[group]} as "{group.title()}", count(*) as "Orders", sum(total) as "Total" '
        f"from orders group by 1 order by {'1' if group == 'month' else '3 desc'}"
    )
    query = {"tables": {"orders": {"name": "orders_list"}}, "sql": sql}
    found = yield Call("I’ll add up every order.", "query_data", query)
    if not (rows := [(name, orders, Decimal(str(amount))) for name, orders, amount in found["rows"]]):
        return "There are no orders yet."
    names, orders, amounts = zip(*rows, strict=True)
    return (
        f"**{counted(sum(orders), 'order')}** come to **{sum(amounts):,.2f}**. The best {group} is "
        f"{plain(names[amounts.index(max(amounts))])}, with {max(amounts):,.2f}. This is sample data."
    )


def change_prices(verb: str, category: str, percent: str) -> Script:
    sign = 1 if verb.lower() in ("raise", "increase") else -1
    factor = 1 + sign * Decimal(percent.replace(",", ".")) / 100
    # The rule lets only letters into `category`.
    which = f"where rtrim(lower(category), 's') = '{category.lower().rstrip('s')}'" if category else ""
    job = {
        "name": "products_partial_update",
        "tables": {"products": {"name": "products_list"}},
        "sql": f'select id as "params.id", round(price * {factor}, 2) as "body.price" from products {which}',
    }
    summary = yield Call("Here are the new prices. Untick any that should stay.", "call_many", job)
    return _report("Changed", "price", summary)


def import_products(attachment: str) -> Script:
    columns = ", ".join(f'{name} as "body.{name}"' for name in ("sku", "name", "category", "price"))
    job = {"name": "products_create", "tables": {"sheet": attachment}, "sql": f"select {columns} from sheet"}
    summary = yield Call("I’ll check each row, and add those that you say yes to.", "call_many", job)
    return _report("Added", "product", summary)


def ask_for_spreadsheet() -> Script:
    yield from ()
    return (
        f"Download [the sample spreadsheet]({spreadsheet_url()}), attach it here, and say “import these "
        "products”. Your own file works too, with the columns SKU, Name, Category and Price."
    )


def _report(verb: str, noun: str, summary: dict[str, Any]) -> str:
    """Word the summary of a `call_many`."""
    lines = [f"{verb} **{summary['counts'].get('done', 0)}** of {counted(summary['total'], noun)}.\n"]
    for failure in summary["failures"]:
        rows = ", ".join(map(str, failure["rows"]))
        lines.append(f"- {'Row' if rows.isdigit() else 'Rows'} {rows}: {why_not(failure)}")
    if others := summary.get("otherFailedRows"):
        lines.append(f"- Also not done: {', '.join(map(str, others))}")
    return "\n".join(lines)
