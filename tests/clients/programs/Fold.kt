package odd

import com.google.gson.GsonBuilder
import com.google.gson.JsonParser

fun main() {
    val folded = JsonParser.parseString(System.`in`.reader().readText()).asJsonArray.map { case ->
        val frames = case.asJsonObject["events"].asJsonArray.map { it.asJsonObject }
        val rows = readToolCalls(frames.map { OddEvent.of(Frame(it["event"].asString, it["data"])) })
        mapOf(
            "typed" to rows.map { it.input !is ToolInput.Unknown && it.output !is ToolOutput.Unknown },
            "rows" to rows.map {
                mapOf(
                    "id" to it.id,
                    "name" to it.name,
                    "state" to it.state.value,
                    "recordId" to it.recordId,
                    "message" to it.message,
                    "title" to it.title,
                    "confirm" to it.confirm,
                    "preview" to it.preview?.let(ToolPreview::encode),
                    "version" to it.version,
                    "needsApprover" to it.needsApprover,
                    "approved" to it.approved,
                    "allowAlways" to it.allowAlways,
                    "card" to it.card?.let(ToolCard::encode),
                    "handler" to it.handler,
                    "input" to it.input?.toJson(),
                    "output" to it.output?.toJson(),
                ) + mapOf(
                    "minApprovals" to it.minApprovals,
                    "approvedBy" to it.approvedBy,
                    "batchId" to it.batchId,
                    "batchRow" to it.batchRow,
                    "batch" to it.batch?.let(ToolProgressDataBatch::encode),
                ).filterValues { value -> value != null }
            },
        )
    }
    System.out.write(GsonBuilder().serializeNulls().create().toJson(folded).toByteArray())
    System.out.flush()
}
