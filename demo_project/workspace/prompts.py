"""What the home page offers to try, and the part of the library that each one shows."""

from django.templatetags.static import static
from django.utils.translation import gettext_lazy as _

from demo_project.origin import own_origin

SPREADSHEET = "demo/new-products.csv"
"""A static file to import. It has a title above its header, and two rows that the view refuses."""

# The prompts stay in English, which is all that the rule-based responder reads.
IMPORT = "Import the sample spreadsheet"
TOUR = {
    _("Whole jobs"): {
        "Total our orders by category": _("Exact, over thousands of rows"),
        "Raise tea prices by 5%": _("Many changes, one yes"),
        IMPORT: _("Attaches a file with two bad rows"),
    },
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
    "Total our orders by category",
    "Raise tea prices by 5%",
    IMPORT,
    "Remember the demo is on Friday",
    "What can you do?",
]


def spreadsheet_url() -> str:
    return own_origin() + static(SPREADSHEET)
