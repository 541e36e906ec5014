/// A request was refused, or a stream was cut before its `done` or `error`, which has the status 0.
public struct KizunaError: LocalizedError, Sendable {
    public let message: String
    public let status: Int
    public let body: JSONValue?

    public var errorDescription: String? { message }
}

/// A file to upload.
public struct KizunaFile: Sendable {
    public var name: String
    public var data: Data
    public var contentType: String

    public init(name: String, data: Data, contentType: String = "application/octet-stream") {
        self.name = name
        self.data = data
        self.contentType = contentType
    }
}

fileprivate enum KizunaBody: Sendable {
    case json(JSONValue)
    case form(String, KizunaFile)

    func encoded() throws -> (contentType: String, data: Data) {
        switch self {
        case .json(let value):
            return ("application/json", try JSONEncoder().encode(value))
        case .form(let part, let file):
            guard file.contentType.utf8.allSatisfy({ $0 >= 32 }) else {
                throw KizunaError(message: "A file's contentType cannot hold a control character.", status: 0, body: nil)
            }
            let boundary = Foundation.UUID().uuidString
            // As a browser escapes it.
            let reserved: [UInt32] = [10, 13, 34]
            let name = file.name.unicodeScalars.map { reserved.contains($0.value) ? segment(String($0)) : String($0) }.joined()
            var data = Data("--\(boundary)\r\n".utf8)
            data.append(Data("Content-Disposition: form-data; name=\"\(part)\"; filename=\"\(name)\"\r\n".utf8))
            data.append(Data("Content-Type: \(file.contentType)\r\n\r\n".utf8))
            data.append(file.data)
            data.append(Data("\r\n--\(boundary)--\r\n".utf8))
            return ("multipart/form-data; boundary=\(boundary)", data)
        }
    }
}

extension KizunaClient {
    fileprivate func askJson<Value: JSONConvertible>(
        _ method: String, _ path: [String], _ query: JSONValue?, _ body: KizunaBody?
    ) async throws -> Value {
        var received = Data()
        try await request(method, path, query, body, wanted: "application/json") { data in
            received.append(data)
            return true
        }
        return try Value(json: JSONDecoder().decode(JSONValue.self, from: received))
    }

    /// The server-sent events of a response, up to `done` or `error`.
    fileprivate func askStream<Event: StreamEvent>(
        _ method: String, _ path: [String], _ query: JSONValue?, _ body: KizunaBody?
    ) -> AsyncThrowingStream<StreamItem<Event>, Error> {
        let (stream, continuation) = AsyncThrowingStream<StreamItem<Event>, Error>.makeStream()
        let task = Task {
            do {
                var reader = FrameReader()
                try await self.request(method, path, query, body, wanted: "text/event-stream") { data in
                    for frame in try reader.read(data) {
                        continuation.yield(StreamItem(event: Event(frame: frame), seq: frame.seq ?? 0))
                    }
                    return !reader.hasEnded
                }
                if !reader.hasEnded { throw KizunaError(message: "The stream was cut before it ended.", status: 0, body: nil) }
                continuation.finish()
            } catch {
                continuation.finish(throwing: error)
            }
        }
        continuation.onTermination = { _ in task.cancel() }
        return stream
    }

    /// Hands the response to `receive` piece by piece, until that returns false.
    fileprivate func request(
        _ method: String, _ path: [String], _ query: JSONValue?, _ body: KizunaBody?,
        wanted: String?, receive: (Data) throws -> Bool
    ) async throws {
        let outgoing = try await prepared(method, path, query, body)
        var status = 0
        var refusal = Data()
        for try await chunk in chunks(outgoing) {
            switch chunk {
            case .head(let code, let contentType):
                status = code
                if code / 100 == 2, let wanted = wanted, !contentType.hasPrefix(wanted) {
                    throw KizunaError(message: "Expected \(wanted) but got \(contentType). Check baseUrl.", status: code, body: nil)
                }
            case .body(let data):
                if status / 100 != 2 {
                    refusal.append(data)
                } else {
                    let wantsMore = try receive(data)
                    if !wantsMore { return }
                }
            }
        }
        try Task.checkCancellation()
        if status / 100 == 2 { return }
        // A proxy's error page is not JSON.
        let json = try? JSONDecoder().decode(JSONValue.self, from: refusal)
        let detail = try? json?.required("detail", String.self)
        throw KizunaError(message: detail ?? "The server answered \(status).", status: status, body: json)
    }

    private func prepared(_ method: String, _ path: [String], _ query: JSONValue?, _ body: KizunaBody?) async throws -> URLRequest {
        guard Set(path).isDisjoint(with: ["", ".", ".."]), let url = URL(string: baseUrl + path.joined() + queryString(query)) else {
            throw KizunaError(message: "\(baseUrl + path.joined()) is not an address of this operation.", status: 0, body: nil)
        }
        var outgoing = URLRequest(url: url)
        outgoing.httpMethod = method
        outgoing.setValue("application/json, text/event-stream", forHTTPHeaderField: "Accept")
        outgoing.setValue(device, forHTTPHeaderField: "Kizuna-Device")
        for (name, value) in try await headers() {
            outgoing.setValue(value, forHTTPHeaderField: name)
        }
        if let sent = try body?.encoded() {
            outgoing.setValue(sent.contentType, forHTTPHeaderField: "Content-Type")
            outgoing.httpBody = sent.data
        }
        return outgoing
    }

    private func chunks(_ outgoing: URLRequest) -> AsyncThrowingStream<Chunk, Error> {
        let (stream, continuation) = AsyncThrowingStream<Chunk, Error>.makeStream()
        let session = URLSession(configuration: configuration, delegate: ChunkReader(continuation), delegateQueue: nil)
        continuation.onTermination = { _ in session.invalidateAndCancel() }
        session.dataTask(with: outgoing).resume()
        return stream
    }
}

private enum Chunk: Sendable {
    case head(Int, String)
    case body(Data)
}

/// A delegate, since not every platform's `URLSession` has `bytes(for:)`.
private final class ChunkReader: NSObject, URLSessionDataDelegate, @unchecked Sendable {
    private let continuation: AsyncThrowingStream<Chunk, Error>.Continuation

    init(_ continuation: AsyncThrowingStream<Chunk, Error>.Continuation) {
        self.continuation = continuation
    }

    func urlSession(
        _ session: URLSession, dataTask: URLSessionDataTask, didReceive response: URLResponse,
        completionHandler: @escaping @Sendable (URLSession.ResponseDisposition) -> Void
    ) {
        let http = response as? HTTPURLResponse
        continuation.yield(.head(http?.statusCode ?? 0, response.mimeType ?? "nothing"))
        completionHandler(.allow)
    }

    func urlSession(_ session: URLSession, dataTask: URLSessionDataTask, didReceive data: Data) {
        continuation.yield(.body(data))
    }

    func urlSession(_ session: URLSession, task: URLSessionTask, didCompleteWithError error: Error?) {
        continuation.finish(throwing: error)
    }

    /// A redirect would turn a POST into a GET of a sign-in page.
    func urlSession(
        _ session: URLSession, task: URLSessionTask, willPerformHTTPRedirection response: HTTPURLResponse,
        newRequest request: URLRequest, completionHandler: @escaping @Sendable (URLRequest?) -> Void
    ) {
        completionHandler(nil)
    }
}

private struct FrameReader {
    private(set) var hasEnded = false
    private var line: [UInt8] = []
    private var event = "message"
    private var data: [String] = []
    private var seq = 0

    init() {}

    mutating func read(_ bytes: Data) throws -> [Frame] {
        var frames: [Frame] = []
        for byte in bytes where byte != 13 && !hasEnded {
            if byte != 10 {
                line.append(byte)
            } else if !line.isEmpty {
                readField()
            } else if !data.isEmpty {
                let text = data.joined(separator: "\n")
                let json = try JSONDecoder().decode(JSONValue.self, from: Data(text.utf8))
                frames.append(Frame(event: event, data: json, seq: seq))
                hasEnded = event == "done" || event == "error"
                event = "message"
                data = []
            }
        }
        return frames
    }

    private mutating func readField() {
        let colon = line.firstIndex(of: 58) ?? line.count
        let rest = line.dropFirst(colon + 1)
        let value = String(decoding: rest.first == 32 ? rest.dropFirst() : rest, as: UTF8.self)
        switch String(decoding: line.prefix(colon), as: UTF8.self) {
        case "event": event = value
        case "data": data.append(value)
        case "id": seq = Int(value) ?? seq
        default: break
        }
        line = []
    }
}

private func queryString(_ query: JSONValue?) -> String {
    guard case .object(let fields)? = query else { return "" }
    var pairs: [String] = []
    for key in fields.keys.sorted() {
        for text in queryTexts(fields[key] ?? .null) {
            pairs.append(segment(key) + "=" + segment(text))
        }
    }
    return pairs.isEmpty ? "" : "?" + pairs.joined(separator: "&")
}

private func queryTexts(_ value: JSONValue) -> [String] {
    switch value {
    case .bool(let flag): return [String(flag)]
    case .int(let number): return [String(number)]
    case .double(let number): return [String(number)]
    case .string(let text): return [text]
    case .array(let items): return items.flatMap(queryTexts)
    case .null, .object: return []
    }
}

/// A value as one segment of a path.
private func segment(_ value: CustomStringConvertible) -> String {
    let plain = CharacterSet(charactersIn: "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~")
    return value.description.addingPercentEncoding(withAllowedCharacters: plain) ?? ""
}
