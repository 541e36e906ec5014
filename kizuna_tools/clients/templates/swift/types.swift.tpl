{% for each in client.definitions.values %}
{% if each.form == "record" %}
{{ each.doc|comment:0 }}public struct {{ each.name }}: JSONModel {
    {% for field in each.fields %}
    {{ field.doc|comment:4 }}{% wrapper client each field %}public var {{ field.member|identifier }}: {{ field|field_type }}
    {% endfor %}
    {% if each.keeps_extras %}
    /// The keys that have no property here.
    public var extras: [String: JSONValue] = [:]
    {% endif %}

    public init(
        {% for field in each.fields %}
        {{ field.member|identifier }}: {{ field|field_type }}{{ field.required|yesno:", = nil" }}{% if not forloop.last %},{% endif %}
        {% endfor %}
    ) {
        {% for field in each.fields %}
        self.{{ field.member|identifier }} = {{ field.member|identifier }}
        {% endfor %}
    }

    public init(json: JSONValue) throws {
        {% if not each.keeps_extras %}
        _ = try json.members()
        {% endif %}
        {% for field in each.fields %}
        self.{{ field.member|identifier }} = {{ field|read }}
        {% endfor %}
        {% if each.keeps_extras %}
        self.extras = try json.members(without: [{% for field in each.fields %}{{ field.key|literal }}{% if not forloop.last %}, {% endif %}{% endfor %}])
        {% endif %}
    }

    public var json: JSONValue {
        {{ each.fields|yesno:"var,let" }} fields: [String: JSONValue] = {{ each.keeps_extras|yesno:"self.extras,[:]" }}
        {% for field in each.fields %}
        {{ field|write }}
        {% endfor %}
        return .object(fields)
    }
}
{% elif each.form == "choice" %}
public enum {{ each.name }}: JSONModel, Hashable {
    {% for value in each.values %}
    case {{ value.member|identifier }}
    {% endfor %}
    {% if not each.is_closed %}
    /// A choice that is newer than this client.
    case unrecognized({{ each.type|type }})
    {% endif %}

    public init(json: JSONValue) throws {
        let given = try {{ each.type|type }}(json: json)
        switch given {
        {% for value in each.values %}
        case {{ value.value|literal }}: self = .{{ value.member|identifier }}
        {% endfor %}
        default: {% if each.is_closed %}throw Misfit(json, isNot: "a choice"){% else %}self = .unrecognized(given){% endif %}
        }
    }

    public var rawValue: {{ each.type|type }} {
        switch self {
        {% for value in each.values %}
        case .{{ value.member|identifier }}: return {{ value.value|literal }}
        {% endfor %}
        {% if not each.is_closed %}
        case .unrecognized(let given): return given
        {% endif %}
        }
    }

    public var json: JSONValue { self.rawValue.json }
}
{% elif each.form == "union" %}
{{ each.doc|comment:0 }}public indirect enum {{ each.name }}: JSONModel {
    {% for option in each.options %}
    case {{ option.member|identifier }}({{ option.type|type }})
    {% endfor %}

    public init(json: JSONValue) throws {
        var options: [{{ each.name }}] = []
        {% for option in each.options %}
        if let value = try? {{ option.type|expression }}(json: json) { options.append(.{{ option.member|identifier }}(value)) }
        {% endfor %}
        self = try json.best(of: options)
    }

    public var json: JSONValue {
        switch self {
        {% for option in each.options %}
        case .{{ option.member|identifier }}(let value): return value.json
        {% endfor %}
        }
    }
}
{% else %}
public typealias {{ each.name }} = {{ each.type|type }}
{% endif %}

{% endfor %}
