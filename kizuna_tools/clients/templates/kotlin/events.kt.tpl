/** An event as it comes, from a stream or from the WebSocket. */
data class Frame(val event: String, val data: JsonElement, val seq: Long = 0)

sealed interface StreamEvent {
    val seq: Long
}

/** An event that is newer than this client. */
data class UnknownEvent(val event: String, val data: JsonElement, override val seq: Long) :
    StreamEvent{% for stream in client.streams %}, {{ stream.name }}{% endfor %}

/** What every stream says about its calls. */
sealed interface ToolEvent : StreamEvent{% for stream in client.streams %}, {{ stream.name }}{% endfor %} {
    {% for event in client.tool_events %}
    data class {{ event.member|nested:client }}(val data: {{ event.type|type }}, override val seq: Long) : ToolEvent
    {% endfor %}

    companion object {
        fun of(frame: Frame): ToolEvent? = fitting {
            when (frame.event) {
                {% for event in client.tool_events %}
                {{ event.key|literal }} -> {{ event.member|nested:client }}({{ event.type|codec }}.decode(frame.data), frame.seq)
                {% endfor %}
                else -> null
            }
        }
    }
}
{% for stream in client.streams %}

sealed interface {{ stream.name }} : StreamEvent {
    {% for event in stream.events %}
    data class {{ event.member|nested:client }}(val data: {{ event.type|type }}, override val seq: Long) : {{ stream.name }}
    {% endfor %}

    companion object {
        fun of(frame: Frame): {{ stream.name }} = fitting {
            when (frame.event) {
                {% for event in stream.events %}
                {{ event.key|literal }} -> {{ event.member|nested:client }}({{ event.type|codec }}.decode(frame.data), frame.seq)
                {% endfor %}
                else -> ToolEvent.of(frame)
            }
        } ?: UnknownEvent(frame.event, frame.data, frame.seq)
    }
}
{% endfor %}
