public enum ToolCallState: String, Codable, Sendable {
    case running
    case needsApproval = "needs-approval"
    case actionRequired = "action-required"
    case done
    case failed

    public var isSettled: Bool { self == .done || self == .failed }
}

/// One call. Its input is nil if the events began after the call did.
public struct ToolCallRecord: Codable, Equatable, Sendable {
    public var id: String
    public var name: String
    public var state: ToolCallState
    public var recordId: String? = nil
    public var input: ToolInput? = nil
    public var output: ToolOutput? = nil
    public var message: String? = nil
    public var title: String? = nil
    /// This and those up to `handler` say what the call waits for, and are nil or false while it does not.
    public var confirm: String? = nil
    public var preview: ToolPreview? = nil
    /// Names what the card shows. `approve` sends it, so that a yes covers nothing else.
    public var version: String? = nil
    /// Somebody other than the person who asked has to approve.
    public var needsApprover: Bool = false
    /// It has its yes, and waits for fresh credentials.
    public var approved: Bool = false
    /// The person may approve with `always`.
    public var allowAlways: Bool = false
    public var card: ToolCard? = nil
    public var handler: String? = nil
    /// Shared by the calls that were asked together. A row keeps this and the next two.
    public var batchId: String? = nil
    /// Its place in its batch, from 1.
    public var batchRow: Int? = nil
    /// For a `call_many`: the batch that it has made, and the inputs that were refused.
    public var batch: ToolProgressDataBatch? = nil
    /// While it waits for several people: how many have to approve, and who has so far.
    public var minApprovals: Int? = nil
    public var approvedBy: [String]? = nil
}

/// One row for each call, in order of first mention. Other events are passed over.
public func readToolCalls<Event: StreamEvent>(_ events: [Event]) -> [ToolCallRecord] {
    var rows: [ToolCallRecord] = []
    for event in events {
        guard let event = event.asToolEvent, var news = newsIn(event) else { continue }
        var opens = false
        if case .toolCall = event { opens = true }
        guard let index = rowFor(rows, news, opens: opens) else {
            rows.append(news)
            continue
        }
        let row = rows[index]
        if row.state.isSettled && !news.state.isSettled { continue }
        news.id = row.id
        news.name = row.name
        news.recordId = news.recordId ?? row.recordId
        news.input = news.input ?? row.input
        news.title = news.title ?? row.title
        news.batchId = news.batchId ?? row.batchId
        news.batchRow = news.batchRow ?? row.batchRow
        news.batch = news.batch ?? row.batch
        rows[index] = news
    }
    return rows
}

private func newsIn(_ event: ToolEvent) -> ToolCallRecord? {
    switch event {
    case .toolCall(let data):
        let state: ToolCallState = data.needsApproval == true ? .needsApproval : .running
        var row = ToolCallRecord(id: data.id, name: data.name, state: state, recordId: data.recordId, input: data.input)
        row.message = data.message
        row.title = data.title
        row.confirm = data.confirm
        row.preview = data.preview
        row.version = data.version
        row.needsApprover = data.needsApprover == true
        row.approved = data.approved == true
        row.allowAlways = data.allowAlways == true
        row.batchId = data.batchId
        row.batchRow = data.batchRow
        row.minApprovals = data.minApprovals
        row.approvedBy = data.approvedBy
        return row
    case .toolProgress(let data):
        var row = ToolCallRecord(id: data.id, name: data.name, state: .running, recordId: data.recordId, message: data.message)
        row.batch = data.batch
        return row
    case .toolAction(let data):
        var row = ToolCallRecord(id: data.id, name: data.name, state: .actionRequired, recordId: data.recordId, input: data.input)
        row.card = data.card
        row.handler = data.handler
        return row
    case .toolResult(let data):
        return ToolCallRecord(id: data.id, name: data.name, state: .done, recordId: data.recordId, output: data.output)
    case .toolError(let data):
        return ToolCallRecord(id: data.id, name: data.name, state: .failed, recordId: data.recordId, message: data.message)
    case .unknown:
        return nil
    }
}

/// A model's call ids are not unique, so a record id decides first, and then the newest row.
private func rowFor(_ rows: [ToolCallRecord], _ news: ToolCallRecord, opens: Bool) -> Int? {
    if news.recordId != nil, let recorded = rows.firstIndex(where: { $0.recordId == news.recordId }) { return recorded }
    let alike: [Int] = rows.indices.filter { index in
        let row = rows[index]
        return row.id == news.id && row.name == news.name && (news.recordId == nil || row.recordId == nil)
    }
    if let running = alike.last(where: { rows[$0].state == .running }) { return running }
    if let waiting = alike.last(where: { !rows[$0].state.isSettled }) { return waiting }
    // A call after a settled one with the same id is a new call. Anything else after it is a replay.
    return opens ? nil : alike.last
}
