import Foundation

@main
struct Talk {
    static func main() async throws {
        let (job, baseUrl, token) = (CommandLine.arguments[1], CommandLine.arguments[2], CommandLine.arguments[3])
        let client = KizunaClient(baseUrl: baseUrl, headers: { ["Authorization": "Token \(token)"] })
        if job == "many" { return try await answerMany(client) }
        print(try await remember(baseUrl: baseUrl, token: token) ?? "nothing")

        let counted = try await client.runTool(.wordsCount(.init(body: .init(text: "naïve 絆 words")))).output
        if case .wordsCount(let value)? = counted { print(value.words) }
        do {
            _ = try await KizunaClient(baseUrl: baseUrl).listTools()
        } catch let refused as KizunaError {
            print(refused.status)
        }

        let id = try await client.helperCreateConversation().id
        for try await _ in client.helperSend(id: id, body: Message(prompt: "Export the workspace")) { break }
        print(try await client.helperRenameConversation(id: id, body: ConversationTitle(title: "Renamed")).title ?? "")
        try await client.helperDeleteConversation(id: id)

        try await fileReceipt(client)
        try await answerLate(client)
    }
}

func send(_ client: KizunaClient, _ id: String, _ message: Message) async throws -> [HelperEvent] {
    var events: [HelperEvent] = []
    for try await item in client.helperSend(id: id, body: message) { events.append(item.event) }
    return events
}

func fileReceipt(_ client: KizunaClient) async throws {
    let id = try await client.helperCreateConversation().id
    let attachment = try await client.helperUploadAttachment(id: id, body: KizunaFile(name: "Café.bin", data: Data(0...255)))
    let asked = try await send(client, id, Message(prompt: "File this receipt", attachments: [attachment.id]))
    _ = try await send(client, id, Message(answer: try readToolCalls(asked)[0].approve()))
}

func answerLate(_ client: KizunaClient) async throws {
    guard case .notesList(let notes)? = try await client.runTool(.notesList(.init())).output else { return }
    var waiting: [CallStatus] = []
    for text in ["tea", "coffee"] {
        let input = NotesPartialUpdateInput(params: .init(id: notes[0].id), body: .init(text: text))
        waiting.append(try await client.runTool(.notesPartialUpdate(input)))
    }
    do {
        for call in waiting { _ = try await client.answerCall(recordId: call.recordId!, body: call.approve()) }
    } catch let refused as KizunaError {
        print(refused.status)
    }
}

func answerMany(_ client: KizunaClient) async throws {
    let id = try await client.helperCreateConversation().id
    let asked = try await send(client, id, Message(prompt: "Save these"))
    let batch = readToolCalls(asked)[0].batch!
    let rows = readToolCalls(asked).filter { $0.batchId == batch.id }
    let answers = try rows.filter { $0.batchRow != 3 }.approveAll() + rows.filter { $0.batchRow == 3 }.declineAll()
    let more = try await send(client, id, Message(answers: answers))

    let yes = try await client.runTool(.notesCreate(.init(body: .init(text: "yes"))))
    let no = try await client.runTool(.notesCreate(.init(body: .init(text: "no"))))
    let results = try await client.answerCalls(body: Answers(answers: [yes].approveAll() + [no].declineAll())).results
    var seen = batch.refused.map { String($0.row) }
    seen += readToolCalls(asked + more).map(\.state.rawValue)
    seen.append(String(try await client.listCalls(query: .init(batch: batch.id)).results.count))
    seen += results.map(\.state.rawValue)
    print(seen.joined(separator: " "))
}
