from kizuna_tools.assistant.protocols import ag_ui, ai_sdk
from kizuna_tools.assistant.views import AssistantView

ROUTES: list[tuple[str, type[AssistantView], str]] = [
    ("ai-sdk/", ai_sdk.ChatView, "ai-sdk"),
    ("ai-sdk/<str:thread_id>/stream", ai_sdk.ResumeView, "ai-sdk-stream"),  # as the SDK spells it
    ("ai-sdk/<str:thread_id>/messages", ai_sdk.TranscriptView, "ai-sdk-messages"),
    ("ag-ui/", ag_ui.RunView, "ag-ui"),
]
