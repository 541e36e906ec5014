/// An event as it comes, from a stream or from the WebSocket.
public struct Frame: Codable, Equatable, Sendable {
    public var event: String
    public var data: JSONValue
    public var seq: Int?

    public init(event: String, data: JSONValue, seq: Int? = nil) {
        self.event = event
        self.data = data
        self.seq = seq
    }
}

public protocol StreamEvent: Equatable, Sendable {
    /// An event that is newer than this client becomes `.unknown`.
    init(frame: Frame)
    var asToolEvent: ToolEvent? { get }
}

public struct StreamItem<Event: StreamEvent>: Equatable, Sendable {
    public let event: Event
    public let seq: Int
}

{% for stream in client|event_enums %}
public enum {{ stream.name }}: StreamEvent {
    {% for event in stream.events|add:client.tool_events %}
    case {{ event.member|identifier }}({{ event.type|type }})
    {% endfor %}
    case unknown(Frame)

    public init(frame: Frame) {
        do {
            self = try Self.typed(frame: frame)
        } catch {
            self = .unknown(frame)
        }
    }

    private static func typed(frame: Frame) throws -> {{ stream.name }} {
        switch frame.event {
        {% for event in stream.events|add:client.tool_events %}
        case {{ event.key|literal }}: return try .{{ event.member|identifier }}({{ event.type|expression }}(json: frame.data))
        {% endfor %}
        default: return .unknown(frame)
        }
    }

    public var asToolEvent: ToolEvent? {
        switch self {
        {% for event in client.tool_events %}
        case .{{ event.member|identifier }}(let data): return ToolEvent.{{ event.member|identifier }}(data)
        {% endfor %}
        default: return nil
        }
    }
}

{% endfor %}
