{% for each in client.definitions.values %}
{% if each.form == "record" and each|is_wide %}
// More fields than a JVM constructor takes, so it is made from JSON.
{{ each.doc|comment:0 }}data class {{ each.name }}(val _json: JsonObject = JsonObject()) {
    {% for field in each.fields %}
    {{ field.doc|comment:4 }}val {{ field.member|identifier }}: {{ field|field_type }} get() = _json.let { json -> {{ field|read }} }
    {% endfor %}

    companion object : Codec<{{ each.name }}> {
        override fun decode(element: JsonElement): {{ each.name }} {
            val json = element.asFields()
            {% for field in each.fields %}
            {{ field|read }}
            {% endfor %}
            return {{ each.name }}(json)
        }

        override fun encode(value: {{ each.name }}): JsonElement = value._json
    }
}
{% elif each.form == "record" and not each.fields and not each.keeps_extras %}
{{ each.doc|comment:0 }}class {{ each.name }} {
    override fun equals(other: Any?) = other is {{ each.name }}
    override fun hashCode() = 0
    override fun toString() = "{{ each.name }}()"

    companion object : Codec<{{ each.name }}> {
        override fun decode(element: JsonElement) = element.asFields().let { {{ each.name }}() }
        override fun encode(value: {{ each.name }}): JsonElement = JsonObject()
    }
}
{% elif each.form == "record" %}
{{ each.doc|comment:0 }}data class {{ each.name }}(
    {% for field in each.fields %}
    {{ field.doc|comment:4 }}val {{ field.member|identifier }}: {{ field|field_type }}{{ field|initial }},
    {% endfor %}
    {% if each.keeps_extras %}
    /** The keys that have no property here. */
    val extras: Map<String, JsonElement> = emptyMap(),
    {% endif %}
) {
    companion object : Codec<{{ each.name }}> {
        override fun decode(element: JsonElement): {{ each.name }} {
            val json = element.asFields()
            return {{ each.name }}(
                {% for field in each.fields %}
                {{ field|read }},
                {% endfor %}
                {% if each.keeps_extras %}
                json.without({% for field in each.fields %}{{ field.key|literal }}, {% endfor %}),
                {% endif %}
            )
        }

        override fun encode(value: {{ each.name }}): JsonElement {
            val json = {{ each.keeps_extras|yesno:"MapCodec(JsonCodec).encode(value.extras),JsonObject()" }}
            {% for field in each.fields %}
            {{ field|write }}
            {% endfor %}
            return json
        }
    }
}
{% elif each.form == "choice" %}
sealed class {{ each.name }}(val value: {{ each.type|type }}) {
    {% for value in each.values %}
    data object {{ value.member|constant }} : {{ each.name }}({{ value.value|literal }})
    {% endfor %}
    {% if not each.is_closed %}

    /** A choice that is newer than this client. */
    data class Unrecognized(val given: {{ each.type|type }}) : {{ each.name }}(given)
    {% endif %}

    companion object : Codec<{{ each.name }}> {
        override fun decode(element: JsonElement): {{ each.name }} = when (val given = {{ each.type|codec }}.decode(element)) {
            {% for value in each.values %}
            {{ value.value|literal }} -> {{ value.member|constant }}
            {% endfor %}
            else -> {% if each.is_closed %}throw Misfit("$given is not a choice"){% else %}Unrecognized(given){% endif %}
        }

        override fun encode(value: {{ each.name }}): JsonElement = JsonPrimitive(value.value)
    }
}
{% elif each.form == "union" %}
{{ each.doc|comment:0 }}sealed interface {{ each.name }} {
    {% for option in each.options %}
    data class {{ option.member|nested:client }}(val value: {{ option.type|type }}) : {{ each.name }}
    {% endfor %}

    companion object : Codec<{{ each.name }}> {
        override fun decode(element: JsonElement): {{ each.name }} = bestOf(
            {% for option in each.options %}
            { {{ option.member|nested:client }}({{ option.type|codec }}.decode(element)) },
            {% endfor %}
        )

        override fun encode(value: {{ each.name }}): JsonElement = when (value) {
            {% for option in each.options %}
            is {{ option.member|nested:client }} -> {{ option.type|codec }}.encode(value.value)
            {% endfor %}
        }
    }
}
{% else %}
typealias {{ each.name }} = {{ each.type|type }}
{% endif %}

{% endfor %}
