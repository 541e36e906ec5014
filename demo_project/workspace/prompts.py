"""What the home page offers to try, and the part of the library that each one shows."""

from django.utils.translation import gettext_lazy as _

# The prompts stay in English, which is all that the rule-based responder reads.
TOUR = {
    _("Approvals"): {
        "Remember the demo is on Friday": _("Waits for your yes"),
        "Refund 40 on order 1041": _("Runs at once"),
        "Refund 250 on order 1042": _("Waits for a manager"),
        "Delete this workspace": _("Owner only"),
    },
    _("Results"): {
        "What’s the weather in Kyoto?": _("A public view"),
        "Count the words in “to be or not”": _("A function view"),
        "Chart our sign-ups": _("Drawn by the page"),
        "Bookmark djangoproject.com": _("Markdown"),
        "Show the dashboard": _("An embedded page"),
    },
    _("Beyond a view"): {
        "Export the workspace": _("Background, with progress"),
        "Search my mail for invoice": _("An action card"),
        "Switch to the dark theme": _("Runs in your browser"),
        "Track parcel KZ-1042": _("An outside URL"),
    },
}

STARTERS = [
    "Remember the demo is on Friday",
    "Chart our sign-ups",
    "Refund 250 on order 1042",
    "What can you do?",
]
