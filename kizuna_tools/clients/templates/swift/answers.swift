extension ToolCallRecord {
    /// Yes, to the call as this row shows it. `input` is the whole input, edited.
    /// With `always`, where the row has `allowAlways`, its tool no longer asks in this conversation.
    public func approve(note: String? = nil, input: ToolInput? = nil, always: Bool = false) throws -> ToolAnswer {
        var answer = try blankAnswer()
        answer.approved = true
        answer.note = note
        answer.input = input?.rawValue
        answer.version = self.version
        answer.always = always ? true : nil
        return answer
    }

    /// No. On a card, this skips it.
    public func decline(note: String? = nil) throws -> ToolAnswer {
        var answer = try blankAnswer()
        answer.approved = false
        answer.note = note
        answer.version = self.version
        return answer
    }

    /// A press on a card's button. With `cardId`, it does not count for a card that has replaced that one.
    public func press(_ button: String, cardId: String? = nil) throws -> ToolAnswer {
        var answer = try blankAnswer()
        answer.button = button
        answer.cardId = cardId
        return answer
    }

    /// What a client handler returned.
    public func reply(_ output: JSONValue) throws -> ToolAnswer {
        var answer = try blankAnswer()
        answer.output = output
        return answer
    }

    private func blankAnswer() throws -> ToolAnswer {
        return ToolAnswer(call: AnsweredCall(recordId: try waitingId(self.recordId)))
    }
}

private func waitingId(_ recordId: String?) throws -> String {
    guard let recordId = recordId else {
        throw KizunaError(message: "This call has no recordId, so it is not waiting for an answer.", status: 0, body: nil)
    }
    return recordId
}
