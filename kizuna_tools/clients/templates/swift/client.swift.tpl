/// A stream sends its request at once, and hangs up when its reader is cancelled or lets go of it.
public final class KizunaClient: @unchecked Sendable {
    fileprivate let baseUrl: String
    fileprivate let device: String?
    fileprivate let configuration: URLSessionConfiguration
    fileprivate let headers: @Sendable () async throws -> [String: String]

    /// `baseUrl` is where the Django project is. `device` names this device, for a card with an assignee.
    /// `headers` is called for each request.
    public init(
        baseUrl: String,
        device: String? = nil,
        configuration: URLSessionConfiguration = .default,
        headers: @escaping @Sendable () async throws -> [String: String] = { [:] }
    ) {
        self.baseUrl = baseUrl.hasSuffix("/") ? String(baseUrl.dropLast()) : baseUrl
        self.device = device
        self.configuration = configuration
        self.headers = headers
    }
    {% for each in client.operations %}

    {% if each.runs_tool %}
    /// Call a tool.
    public func {{ each.member|identifier }}(
        {% for argument in each.arguments %}{% if argument.member != "name" and argument.member != "body" %}
        {{ argument.member|identifier }}: {{ argument.type|type }},
        {% endif %}{% endfor %}
        _ body: ToolInput
    ) async throws -> CallStatus {
        let name = body.key
        return try await askJson("POST", {{ each|path }}, nil, .json(body.rawValue))
    }
    {% else %}
    {{ each.doc|comment:4 }}public func {{ each.member|identifier }}(
        {% for argument in each.arguments %}
        {{ argument.member|identifier }}: {{ argument.type|type }}{{ argument.may_be_empty|yesno:" = .init()," }}{% if not forloop.last %},{% endif %}
        {% endfor %}
    {% if each.stream %}
    ) -> AsyncThrowingStream<StreamItem<{{ each.stream.name }}>, Error> {
        return askStream({{ each|request }})
    {% elif each.response %}
    ) async throws -> {{ each.response|type }} {
        return try await askJson({{ each|request }})
    {% else %}
    ) async throws {
        try await request({{ each|request }}, wanted: nil) { _ in true }
    {% endif %}
    }
    {% endif %}
    {% endfor %}
}
{% if "CallStatus" in client.definitions %}

extension CallStatus {
    /// The tool's own output, once the call is done.
    public var output: ToolOutput? {
        return self.state.rawValue == "done" ? ToolOutput(key: self.name, value: self.body.json) : nil
    }

    /// Yes, to the call as it is shown here. `input` is the whole input, edited.
    public func approve(note: String? = nil, input: ToolInput? = nil) -> Answer {
        var answer = decline(note: note)
        answer.approved = true
        answer.input = input?.rawValue
        return answer
    }

    public func decline(note: String? = nil) -> Answer {
        var answer = Answer()
        answer.approved = false
        answer.note = note
        answer.version = self.version
        return answer
    }
}

extension Sequence where Element == CallStatus {
    /// Yes to each of these calls, as it is shown here, for `answerCalls`.
    public func approveAll(note: String? = nil) throws -> [RecordAnswer] { try answers(true, note) }

    public func declineAll(note: String? = nil) throws -> [RecordAnswer] { try answers(false, note) }

    private func answers(_ approved: Bool, _ note: String?) throws -> [RecordAnswer] {
        return try map { RecordAnswer(approved: approved, note: note, version: $0.version, recordId: try waitingId($0.recordId)) }
    }
}
{% endif %}
{% if "RowAnswer" in client.definitions %}

extension Sequence where Element == ToolCallRecord {
    /// Yes to each of these rows, as it is shown here, for a message's `answers`.
    public func approveAll(note: String? = nil) throws -> [RowAnswer] { try answers(true, note) }

    public func declineAll(note: String? = nil) throws -> [RowAnswer] { try answers(false, note) }

    private func answers(_ approved: Bool, _ note: String?) throws -> [RowAnswer] {
        return try map {
            RowAnswer(approved: approved, note: note, version: $0.version, call: AnsweredCall(recordId: try waitingId($0.recordId)))
        }
    }
}
{% endif %}
