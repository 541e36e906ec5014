from django.urls import path
from rest_framework.routers import DefaultRouter

from demo_project.workspace.api import (
    bookmarks,
    dashboard,
    exports,
    mail,
    notes,
    receipts,
    refunds,
    shop,
    signups,
    weather,
    words,
    workspaces,
)

# A basename is the group of its viewset's tools.
router = DefaultRouter()
router.include_format_suffixes = False
router.register("bookmarks", bookmarks.BookmarkViewSet, basename="bookmarks")
router.register("exports", exports.ExportViewSet, basename="exports")
router.register("mail", mail.MailViewSet, basename="mail")
router.register("notes", notes.NoteViewSet, basename="notes")
router.register("orders", shop.OrderViewSet, basename="orders")
router.register("products", shop.ProductViewSet, basename="products")
router.register("receipts", receipts.ReceiptViewSet, basename="receipts")
router.register("refunds", refunds.RefundViewSet, basename="refunds")
router.register("signups", signups.SignUpViewSet, basename="signups")
router.register("weather", weather.WeatherViewSet, basename="weather")
router.register("workspaces", workspaces.WorkspaceViewSet, basename="workspaces")

urlpatterns = [
    *router.urls,
    path("dashboard/", dashboard.DashboardView.as_view(), name="dashboard"),
    path("words/count/", words.count_words, name="words-count"),
]
