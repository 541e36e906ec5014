"""What the responder does for each kind of prompt, and what it says about the result."""

import re
from datetime import date

from demo_project.responder.turns import Call, Script, counted, plain

_UNIT = re.compile(r"(?:\b(?:in|using)\s+)?°?\b(?:(fahrenheit|f)|celsius|c)\b(?!\.\w)", re.I)
_WHEN = re.compile(r"\b(?:for\s+)?(?:today|tomorrow|tonight|right now|now|this week(?:end)?|please)\b", re.I)
_CITY = re.compile(
    r".*\b(?:in|for|at)\s+(.+)|^weather\s+(.+)|^([\w ]+?)\s+(?:weather|forecast)$", re.I | re.S
)
_NOT_A_CITY = re.compile(r"\b(?:and|or|on|next|last|\w+day)\b|\d", re.I)
_MONTHS = {"quarter": 3, "three": 3, "six": 6, "nine": 9, "twelve": 12, "year": 12}
_HELP = (
    "I’m a few fixed rules, not a model, so I only follow requests like these:\n\n"
    "- **Whole jobs:** “total our orders by month”, “raise tea prices by 5%”, “import these products”\n"
    "- **Notes:** “remember the demo is on Friday”, “show my notes”, “delete the note about Friday”\n"
    "- **Refunds:** “refund 250 on order 1042”, which needs a manager\n"
    "- **Receipts:** drop a file here, and say “file this receipt”\n"
    "- **Look-ups:** “weather in Kyoto”, “track parcel KZ-1042”, “search my mail for invoice”\n"
    "- **The workspace:** “chart our sign-ups”, “show the dashboard”, “export the workspace”\n\n"
    "To talk to a model instead, start the demo with `ANTHROPIC_API_KEY` or `DEMO_MODEL` set."
)


def introduce() -> Script:
    yield from ()
    return _HELP


def not_understood() -> Script:
    yield from ()
    return f"I did not understand that, so I did nothing. {_HELP}"


def cannot_read_files() -> Script:
    yield from ()
    return "I did not understand that. With a file, try “file this receipt” or “import these products”."


def thanks() -> Script:
    yield from ()
    return "You’re welcome."


def count_words(text: str) -> Script:
    if not text.strip("?"):
        return "Which text? Try “count the words in the quick brown fox”."
    count = yield Call("", "words_count", {"body": {"text": text}})
    return f"That is **{counted(count['words'], 'word')}**, in {counted(count['characters'], 'character')}."


def weather(text: str) -> Script:
    named = _UNIT.search(text)
    unit = "fahrenheit" if named and named[1] else "celsius"
    found = _CITY.match(_WHEN.sub("", _UNIT.sub("", text)).strip(" ,.?!"))
    city = found[found.lastindex or 0].strip() if found else ""
    if not city or _NOT_A_CITY.search(city):
        return "Which city? I look up one, for the next three days. Try “what’s the weather in Kyoto?”"
    query = {"city": city.title() if city.islower() else city, "unit": unit}
    forecast = yield Call("Let me look that up.", "weather_get_forecast", {"query": query})
    degrees = f"°{unit[0].upper()}"
    row = "| {0:%A} | {sky} | {high} {1} | {low} {1} |"
    days = (row.format(date.fromisoformat(day["date"]), degrees, **day) for day in forecast["days"])
    table = "\n".join(["| Day | Sky | High | Low |", "|---|---|--:|--:|", *days])
    return f"The next three days in **{plain(forecast['city'])}**:\n\n{table}\n\n{forecast['notice']}"


def chart(text: str) -> Script:
    period = re.search(r"\b(\w{1,6}) months?\b|\b(year|quarter)\b", text, re.I)
    word = period[period.lastindex or 0].lower() if period else "six"
    if (months := int(word) if word.isdecimal() else _MONTHS.get(word)) is None:
        return "How many months? Try “chart sign-ups for the last 3 months”."
    data = yield Call("Here are your sign-ups.", "signups_chart", {"query": {"months": months}})
    if not data["months"]:
        return "There are no sign-ups yet."
    best = max(data["months"], key=lambda month: month["count"])
    return (
        f"**{data['total']:,} people** signed up in {counted(len(data['months']), 'month')}. The best was "
        f"{date.fromisoformat(best['month']):%B}, with {best['count']}. This is sample data."
    )


def ask_about_refund() -> Script:
    yield from ()
    return "I did not understand that. How much, and on which order? Try “refund 40 on order 1041”."


def refund(amount: str, order: str, reason: str) -> Script:
    # A comma before three digits groups thousands, as does a point before a comma. Any other is decimal.
    amount = re.sub(r",(?=\d{3}\b)|\.(?=\d{3}.*,)", "", amount).replace(",", ".")
    body = {"order": order, "amount": amount, **({"reason": reason} if reason else {})}
    made = yield Call("I’ll put that refund through.", "refunds_create", {"body": body})
    approval = f" It was approved by {plain(made['approved_by'])}." if made["approved_by"] else ""
    return f"Refunded **{made['amount']}** on order {plain(made['order'])}.{approval}"


def list_refunds() -> Script:
    refunds = yield Call("", "refunds_list")
    lines = [f"- **{made['amount']}** on order {plain(made['order'])}" for made in refunds]
    return "\n".join(["The workspace’s refunds:\n", *lines]) if lines else "There are no refunds yet."


def file_receipts(attachments: tuple[str, ...], note: str) -> Script:
    names = []
    for reference in attachments:
        body = {"file": reference, **({"note": note} if note else {})}
        receipt = yield Call(
            "I’ll file that as a receipt, once you say yes.", "receipts_create", {"body": body}
        )
        names.append(f"**{plain(receipt['name'])}** ({counted(receipt['size'], 'byte')})")
    return f"Filed {', '.join(names)}."


def ask_for_receipt() -> Script:
    yield from ()
    return "Which receipt? Drop its file on the chat, or attach it with the paper clip."


def list_receipts() -> Script:
    receipts = yield Call("", "receipts_list")
    lines = [f"- {plain(receipt['name'])}" for receipt in receipts]
    return "\n".join(["Your receipts:\n", *lines]) if lines else "You have filed no receipts yet."


def delete_workspace() -> Script:
    [workspace] = yield Call("First I’ll find your workspace.", "workspaces_list")
    yield Call("", "workspaces_destroy", {"params": {"id": workspace["id"]}})
    return f"{plain(workspace['name'])} is deleted. **Restore the sample workspace** brings it back."


def export() -> Script:
    made = yield Call("Starting the export. It takes a few seconds.", "exports_create")
    return f"The export is ready, with {counted(made['rows'], 'row')}. The link is above."


def bookmark(url: str, title: str) -> Script:
    if not (url := url.rstrip(".,!?")):
        return "Which address? Try “bookmark https://www.djangoproject.com/ as Django”."
    yield Call(
        "", "bookmarks_save", {"body": {"url": url if "://" in url else f"https://{url}", "title": title}}
    )
    return "That is in your bookmarks now."


def list_bookmarks() -> Script:
    bookmarks = yield Call("", "bookmarks_list")
    lines = [f"- {plain(saved['title'] or saved['url'])}" for saved in bookmarks]
    return "\n".join(["Your bookmarks:\n", *lines]) if lines else "You have no bookmarks yet."


def dashboard() -> Script:
    figures = yield Call("Here is the dashboard.", "dashboard_show")
    return f"So far there are {figures['sign_ups']:,} sign-ups and {counted(figures['refunds'], 'refund')}."


def search_mail(text: str) -> Script:
    # Without its plural ending, a word finds both forms.
    words = re.sub(r"^(?:the|an?|any) |s$", "", text.strip(".?! "))
    found = yield Call("Let me search your mail.", "mail_search", {"query": {"text": words}})
    lines = [f"- **{plain(mail['subject'])}**, from {plain(mail['sender'])}" for mail in found]
    heading = f"I found {counted(len(found), 'message')} in the sample mailbox"
    return "\n".join([f"{heading}:\n", *lines]) if lines else f"{heading}."


def disconnect_mail() -> Script:
    yield Call("", "mail_disconnect")
    return "Your mail is disconnected. The next search will ask to connect it."


def switch_theme(theme: str) -> Script:
    if not theme:
        return "Light or dark? Try “switch to the dark theme”."
    page = yield Call("", "theme_switch", {"theme": theme.lower()})
    return f"Your browser has switched to the {plain(page['theme'])} theme."


def leave_theme(theme: str) -> Script:
    return switch_theme("light" if theme.lower() == "dark" else "dark")


def track_parcel(number: str) -> Script:
    if not number:
        return "Which parcel? Try “track parcel KZ-1042”."
    number = f"KZ-{number}" if number.isdigit() else number
    parcel = yield Call("I’ll ask the carrier.", "parcels_track", {"number": number})
    return f"Parcel {parcel['number']} is **{parcel['status']}**, in {parcel['place']}. This is sample data."
