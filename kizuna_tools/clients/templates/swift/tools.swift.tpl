{% for side in client.sides %}
/// A tool’s {{ side.part }}, with one case for each tool. It is coded as `{"name": …, "{{ side.part }}": …}`.
public enum {{ side.name }}: JSONModel {
    {% for tool, held in side.types %}
    {{ tool.doc|comment:4 }}case {{ tool.member|identifier }}({{ held|type }})
    {% endfor %}
    /// Of a tool that is newer than this client, or of a call that does not fit its tool’s types.
    case unknown(key: String, value: JSONValue)

    public init(key: String, value: JSONValue) {
        do {
            self = try Self.typed(key: key, value: value)
        } catch {
            self = .unknown(key: key, value: value)
        }
    }

    public init(json: JSONValue) throws {
        let key = try json.required("name", String.self)
        self.init(key: key, value: json["{{ side.part }}"] ?? .null)
    }

    private static func typed(key: String, value: JSONValue) throws -> {{ side.name }} {
        switch key {
        {% for tool, held in side.types %}
        case {{ tool.key|literal }}: return try .{{ tool.member|identifier }}({{ held|expression }}(json: value))
        {% endfor %}
        default: return .unknown(key: key, value: value)
        }
    }

    public var key: String {
        switch self {
        {% for tool, held in side.types %}
        case .{{ tool.member|identifier }}: return {{ tool.key|literal }}
        {% endfor %}
        case .unknown(let key, _): return key
        }
    }

    public var rawValue: JSONValue {
        switch self {
        {% for tool, held in side.types %}
        case .{{ tool.member|identifier }}(let value): return value.json
        {% endfor %}
        case .unknown(_, let value): return value
        }
    }

    public var json: JSONValue { .object(["name": .string(self.key), "{{ side.part }}": self.rawValue]) }
}

{% endfor %}
