enum class ToolCallState(val value: String) {
    RUNNING("running"),
    NEEDS_APPROVAL("needs-approval"),
    ACTION_REQUIRED("action-required"),
    DONE("done"),
    FAILED("failed"),
    ;

    val isSettled get() = this == DONE || this == FAILED
}

/** One call. Its input is null if the events began after the call did. */
data class ToolCallRecord(
    val id: String,
    val name: String,
    val state: ToolCallState,
    val recordId: String? = null,
    val input: ToolInput? = null,
    val output: ToolOutput? = null,
    val message: String? = null,
    val title: String? = null,
    /** This and those up to `handler` say what the call waits for, and are null or false while it does not. */
    val confirm: String? = null,
    val preview: ToolPreview? = null,
    /** Names what the card shows. `approve` sends it, so that a yes covers nothing else. */
    val version: String? = null,
    /** Somebody other than the person who asked has to approve. */
    val needsApprover: Boolean = false,
    /** It has its yes, and waits for fresh credentials. */
    val approved: Boolean = false,
    /** The person may approve with `always`. */
    val allowAlways: Boolean = false,
    val card: ToolCard? = null,
    val handler: String? = null,
    /** Shared by the calls that were asked together. A row keeps this and the next two. */
    val batchId: String? = null,
    /** Its place in its batch, from 1. */
    val batchRow: Long? = null,
    /** For a `call_many`: the batch that it has made, and the inputs that were refused. */
    val batch: ToolProgressDataBatch? = null,
    /** While it waits for several people: how many have to approve, and who has so far. */
    val minApprovals: Long? = null,
    val approvedBy: List<String>? = null,
)

/** One row for each call, in order of first mention. Other events are passed over. */
fun readToolCalls(events: Iterable<StreamEvent>): List<ToolCallRecord> {
    val rows = mutableListOf<ToolCallRecord>()
    for (event in events.filterIsInstance<ToolEvent>()) {
        val news = newsIn(event)
        val index = rowFor(rows, news, opens = event is ToolEvent.ToolCall)
        val row = rows.getOrNull(index)
        if (row == null) {
            rows.add(news)
        } else if (news.state.isSettled || !row.state.isSettled) {
            rows[index] = news.copy(
                id = row.id,
                name = row.name,
                recordId = news.recordId ?: row.recordId,
                input = news.input ?: row.input,
                title = news.title ?: row.title,
                batchId = news.batchId ?: row.batchId,
                batchRow = news.batchRow ?: row.batchRow,
                batch = news.batch ?: row.batch,
            )
        }
    }
    return rows
}

private fun newsIn(event: ToolEvent): ToolCallRecord = when (event) {
    is ToolEvent.ToolCall -> with(event.data) {
        val state = if (needsApproval == true) ToolCallState.NEEDS_APPROVAL else ToolCallState.RUNNING
        ToolCallRecord(
            id, name, state, recordId, input,
            message = message,
            title = title,
            confirm = confirm,
            preview = preview,
            version = version,
            needsApprover = needsApprover == true,
            approved = approved == true,
            allowAlways = allowAlways == true,
            batchId = batchId,
            batchRow = batchRow,
            minApprovals = minApprovals,
            approvedBy = approvedBy,
        )
    }
    is ToolEvent.ToolProgress -> with(event.data) {
        ToolCallRecord(id, name, ToolCallState.RUNNING, recordId, message = message, batch = batch)
    }
    is ToolEvent.ToolAction -> with(event.data) {
        ToolCallRecord(id, name, ToolCallState.ACTION_REQUIRED, recordId, input, card = card, handler = handler)
    }
    is ToolEvent.ToolResult -> with(event.data) { ToolCallRecord(id, name, ToolCallState.DONE, recordId, output = output) }
    is ToolEvent.ToolError -> with(event.data) { ToolCallRecord(id, name, ToolCallState.FAILED, recordId, message = message) }
}

/** A model's call ids are not unique, so a record id decides first, and then the newest row. */
private fun rowFor(rows: List<ToolCallRecord>, news: ToolCallRecord, opens: Boolean): Int {
    val recorded = if (news.recordId == null) -1 else rows.indexOfFirst { it.recordId == news.recordId }
    if (recorded >= 0) return recorded
    val alike = rows.indices.reversed().filter {
        rows[it].id == news.id && rows[it].name == news.name && (news.recordId == null || rows[it].recordId == null)
    }
    // A call after a settled one with the same id is a new call. Anything else after it is a replay.
    return alike.firstOrNull { rows[it].state == ToolCallState.RUNNING }
        ?: alike.firstOrNull { !rows[it].state.isSettled }
        ?: alike.firstOrNull { !opens }
        ?: -1
}
