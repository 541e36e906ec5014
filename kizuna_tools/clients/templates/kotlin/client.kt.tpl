/**
 * A stream sends its request when it is collected, and hangs up when that is cancelled.
 *
 * `baseUrl` is where the Django project is. `headers` is called for each request, on a background thread.
 * `device` names this device, for a card with an assignee. `timeoutMillis` has to exceed the server's heartbeat.
 */
class KizunaClient(
    internal val baseUrl: String,
    internal val device: String? = null,
    internal val timeoutMillis: Int = 60_000,
    internal val headers: () -> Map<String, String> = { emptyMap() },
) {
    {% for each in client.operations %}
    {% if each.runs_tool %}
    /** Call a tool. */
    suspend fun {{ each.member|identifier }}(
        {% for argument in each.arguments %}{% if argument.member != "name" and argument.member != "body" %}
        {{ argument.member|identifier }}: {{ argument.type|type }},
        {% endif %}{% endfor %}
        body: ToolInput,
    ): CallStatus {
        val name = body.key
        return CallStatus.decode(askJson("POST", {{ each|path }}, null, KizunaBody(body.toJson())))
    }
    {% else %}
    {{ each.doc|comment:4 }}{{ each.stream|yesno:",suspend " }}fun {{ each.member|identifier }}(
        {% for argument in each.arguments %}
        {{ argument.member|identifier }}: {{ argument.type|type }}{% if argument.may_be_empty %} = {{ argument.type|codec }}.decode(JsonObject()){% endif %},
        {% endfor %}
    {% if each.stream %}
    ): Flow<{{ each.stream.name }}> = askStream({{ each|request }}).map({{ each.stream.name }}::of)
    {% elif each.response %}
    ): {{ each.response|type }} = {{ each.response|codec }}.decode(askJson({{ each|request }}))
    {% else %}
    ) {
        lines({{ each|request }}, wanted = "").toList()
    }
    {% endif %}
    {% endif %}
    {% if not forloop.last %}

    {% endif %}
    {% endfor %}
}
{% if "CallStatus" in client.definitions %}

/** The tool's own output, once the call is done. */
val CallStatus.output: ToolOutput? get() = if (state.value == "done") ToolOutput.of(name, body) else null

/** Yes, to the call as it is shown here. `input` is the whole input, edited. */
fun CallStatus.approve(note: String? = null, input: ToolInput? = null) =
    Answer(approved = true, note = note, input = input?.toJson(), version = version)

fun CallStatus.decline(note: String? = null) = Answer(approved = false, note = note, version = version)

/** Yes to each of these calls, as it is shown here, for `answerCalls`. */
@JvmName("approveAllCalls")
fun Iterable<CallStatus>.approveAll(note: String? = null) = map { it.answer(true, note) }

@JvmName("declineAllCalls")
fun Iterable<CallStatus>.declineAll(note: String? = null) = map { it.answer(false, note) }

private fun CallStatus.answer(approved: Boolean, note: String?) =
    RecordAnswer(approved, note, version = version, recordId = checkNotNull(recordId) { NOT_WAITING })
{% endif %}
{% if "RowAnswer" in client.definitions %}

/** Yes to each of these rows, as it is shown here, for a message's `answers`. */
fun Iterable<ToolCallRecord>.approveAll(note: String? = null) =
    map { RowAnswer(true, note, version = it.version, call = it.answered()) }

fun Iterable<ToolCallRecord>.declineAll(note: String? = null) =
    map { RowAnswer(false, note, version = it.version, call = it.answered()) }
{% endif %}
