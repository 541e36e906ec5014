{% for each in client.definitions.values %}
{% if each.form == "record" %}
{{ each.doc|comment:0 }}export interface {{ each.name }} {
  {% for field in each.fields %}{% if not field.is_per_tool %}
  {{ field.doc|comment:2 }}{{ field.key|key }}{{ field.required|yesno:",?" }}: {{ field.type|type }};
  {% endif %}{% endfor %}
}
{% elif each.form == "choice" %}
export type {{ each.name }} = {% for value in each.values %}{{ value.value|literal }}{% if not forloop.last %} | {% endif %}{% endfor %};
{% elif each.form == "union" %}
{{ each.doc|comment:0 }}export type {{ each.name }} = {% for option in each.options %}{{ option.type|type }}{% if not forloop.last %} | {% endif %}{% endfor %};
{% else %}
export type {{ each.name }} = {{ each.type|type }};
{% endif %}

{% endfor %}
export interface Tools {
  {% for tool in client.tools %}
  {{ tool.doc|comment:2 }}{{ tool.key|literal }}: { input: {{ tool.input|type }}; output: {{ tool.output|type }} };
  {% endfor %}
}

export type ToolKey = keyof Tools;

const OUTLINES = new Map<string, { input: Outline; output: Outline }>([
  {% for tool in client.tools %}
  [{{ tool.key|literal }}, {
    input: {{ tool.input|outline:client }},
    output: {{ tool.output|outline:client }},
  }],
  {% endfor %}
]);
