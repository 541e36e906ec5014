{% for side in client.sides %}
/** A tool’s {{ side.part }}. There is one class for each tool. */
sealed interface {{ side.name }} {
    val key: String

    fun toJson(): JsonElement
    {% for tool, held in side.types %}

    {{ tool.doc|comment:4 }}data class {{ tool.member|nested:client }}(val value: {{ held|type }}) : {{ side.name }} {
        override val key get() = {{ tool.key|literal }}
        override fun toJson() = {{ held|codec }}.encode(value)
    }
    {% endfor %}

    /** Of a tool that is newer than this client, or of a call that does not fit its tool’s types. */
    data class Unknown(override val key: String, val json: JsonElement) : {{ side.name }} {
        override fun toJson() = json
    }

    companion object {
        fun of(key: String, json: JsonElement): {{ side.name }} = fitting {
            when (key) {
                {% for tool, held in side.types %}
                {{ tool.key|literal }} -> {{ tool.member|nested:client }}({{ held|codec }}.decode(json))
                {% endfor %}
                else -> null
            }
        } ?: Unknown(key, json)
    }
}

{% endfor %}
