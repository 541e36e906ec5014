/**
 * Yes, to the call as this row shows it. `input` is the whole input, edited.
 * With `always`, where the row has `allowAlways`, its tool no longer asks in this conversation.
 */
fun ToolCallRecord.approve(note: String? = null, input: ToolInput? = null, always: Boolean = false) = ToolAnswer(
    call = answered(),
    approved = true,
    note = note,
    input = input?.toJson(),
    version = version,
    always = always.takeIf { it },
)

/** No. On a card, this skips it. */
fun ToolCallRecord.decline(note: String? = null) =
    ToolAnswer(call = answered(), approved = false, note = note, version = version)

/** A press on a card's button. With `cardId`, it does not count for a card that has replaced that one. */
fun ToolCallRecord.press(button: String, cardId: String? = null) =
    ToolAnswer(call = answered(), button = button, cardId = cardId)

/** What a client handler returned. */
fun ToolCallRecord.reply(output: JsonElement) = ToolAnswer(call = answered(), output = output)

private fun ToolCallRecord.answered() = AnsweredCall(checkNotNull(recordId) { NOT_WAITING })

private const val NOT_WAITING = "This call has no recordId, so it is not waiting for an answer."
