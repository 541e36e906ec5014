import Foundation

struct Case: Decodable {
    let events: [Frame]
}

func isTyped(_ row: ToolCallRecord) -> Bool {
    if case .unknown? = row.input { return false }
    if case .unknown? = row.output { return false }
    return true
}

func plain(_ row: ToolCallRecord) -> JSONValue {
    var fields: [String: JSONValue] = ["id": row.id.json, "name": row.name.json, "state": row.state.rawValue.json]
    fields["recordId"] = row.recordId.json
    fields["message"] = row.message.json
    fields["title"] = row.title.json
    fields["confirm"] = row.confirm.json
    fields["preview"] = row.preview.json
    fields["version"] = row.version.json
    fields["needsApprover"] = row.needsApprover.json
    fields["approved"] = row.approved.json
    fields["allowAlways"] = row.allowAlways.json
    fields["card"] = row.card.json
    fields["handler"] = row.handler.json
    fields["input"] = row.input?.rawValue ?? JSONValue.null
    fields["output"] = row.output?.rawValue ?? JSONValue.null
    fields["minApprovals"] = row.minApprovals?.json
    fields["approvedBy"] = row.approvedBy?.json
    fields["batchId"] = row.batchId?.json
    fields["batchRow"] = row.batchRow?.json
    fields["batch"] = row.batch?.json
    return .object(fields)
}

@main
struct Fold {
    static func main() throws {
        let cases = try JSONDecoder().decode([Case].self, from: FileHandle.standardInput.readDataToEndOfFile())
        let folded: [JSONValue] = cases.map { one in
            let rows = readToolCalls(one.events.map { OddEvent(frame: $0) })
            return .object(["typed": rows.map(isTyped).json, "rows": .array(rows.map(plain))])
        }
        FileHandle.standardOutput.write(try JSONEncoder().encode(folded))
    }
}
