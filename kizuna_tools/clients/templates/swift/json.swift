public enum JSONValue: Codable, Equatable, Sendable {
    case null
    case bool(Bool)
    case int(Int)
    case double(Double)
    case string(String)
    case array([JSONValue])
    case object([String: JSONValue])

    public init(from decoder: Decoder) throws {
        let container = try decoder.singleValueContainer()
        if container.decodeNil() {
            self = .null
        } else if let value = try? container.decode(Bool.self) {
            self = .bool(value)
        } else if let value = try? container.decode(Int.self) {
            self = .int(value)
        } else if let value = try? container.decode(Double.self) {
            self = .double(value)
        } else if let value = try? container.decode(String.self) {
            self = .string(value)
        } else if let value = try? container.decode(Array<JSONValue>.self) {
            self = .array(value)
        } else {
            self = try .object(container.decode(Dictionary<String, JSONValue>.self))
        }
    }

    public func encode(to encoder: Encoder) throws {
        var container = encoder.singleValueContainer()
        switch self {
        case .null: try container.encodeNil()
        case .bool(let value): try container.encode(value)
        case .int(let value): try container.encode(value)
        case .double(let value): try container.encode(value)
        case .string(let value): try container.encode(value)
        case .array(let value): try container.encode(value)
        case .object(let value): try container.encode(value)
        }
    }

    public subscript(key: String) -> JSONValue? {
        guard case .object(let fields) = self else { return nil }
        return fields[key]
    }

    fileprivate func members(without keys: Set<String> = []) throws -> [String: JSONValue] {
        guard case .object(let fields) = self else { throw Misfit(self, isNot: "an object") }
        return fields.filter { !keys.contains($0.key) }
    }

    fileprivate func required<Value: JSONConvertible>(_ key: String, _ type: Value.Type) throws -> Value {
        guard let found = self[key] else { throw Misfit(self, isNot: "an object with \(key)") }
        return try Value(json: found)
    }

    fileprivate func optional<Value: JSONConvertible>(_ key: String, _ type: Value.Type) throws -> Value? {
        guard let found = self[key] else { return nil }
        if found == .null { return try? Value(json: found) }
        return try Value(json: found)
    }

    /// A union's options may overlap. The one that keeps the most fields wins.
    fileprivate func best<Value: JSONConvertible>(of options: [Value]) throws -> Value {
        let sizes: [Int] = options.map { (try? $0.json.members().count) ?? 0 }
        guard let most = sizes.max(), let index = sizes.firstIndex(of: most) else { throw Misfit(self, isNot: "any option") }
        return options[index]
    }
}

/// JSON that does not fit its type.
public struct Misfit: LocalizedError, Sendable {
    public let errorDescription: String?

    fileprivate init(_ json: JSONValue, isNot kind: String) {
        self.errorDescription = "\(json) is not \(kind)"
    }
}

public protocol JSONConvertible {
    init(json: JSONValue) throws
    var json: JSONValue { get }
}

/// Coded by way of `JSONValue`, which can tell an absent field from a null one.
public protocol JSONModel: JSONConvertible, Codable, Equatable, Sendable {}

extension JSONModel {
    public init(from decoder: Decoder) throws {
        try self.init(json: JSONValue(from: decoder))
    }

    public func encode(to encoder: Encoder) throws {
        try json.encode(to: encoder)
    }
}

extension JSONValue: JSONConvertible {
    public init(json: JSONValue) throws { self = json }
    public var json: JSONValue { self }
}

extension String: JSONConvertible {
    public init(json: JSONValue) throws {
        guard case .string(let value) = json else { throw Misfit(json, isNot: "text") }
        self = value
    }

    public var json: JSONValue { .string(self) }
}

extension Bool: JSONConvertible {
    public init(json: JSONValue) throws {
        guard case .bool(let value) = json else { throw Misfit(json, isNot: "true or false") }
        self = value
    }

    public var json: JSONValue { .bool(self) }
}

extension Int: JSONConvertible {
    public init(json: JSONValue) throws {
        guard case .int(let value) = json else { throw Misfit(json, isNot: "a whole number that fits an Int") }
        self = value
    }

    public var json: JSONValue { .int(self) }
}

extension Double: JSONConvertible {
    public init(json: JSONValue) throws {
        switch json {
        case .int(let value): self = Double(value)
        case .double(let value): self = value
        default: throw Misfit(json, isNot: "a number")
        }
    }

    public var json: JSONValue { .double(self) }
}

extension Decimal: JSONConvertible {
    public init(json: JSONValue) throws {
        var text = ""
        switch json {
        case .int(let value): text = String(value)
        case .double(let value): text = String(value)
        case .string(let value): text = value
        default: break
        }
        guard Double(text) != nil, let value = Decimal(string: text) else { throw Misfit(json, isNot: "a decimal") }
        self = value
    }

    public var json: JSONValue { .string(self.description) }
}

extension Optional: JSONConvertible where Wrapped: JSONConvertible {
    public init(json: JSONValue) throws {
        if json == .null {
            self = .none
        } else {
            self = try .some(Wrapped(json: json))
        }
    }

    public var json: JSONValue {
        guard let value = self else { return .null }
        return value.json
    }
}

extension Array: JSONConvertible where Element: JSONConvertible {
    public init(json: JSONValue) throws {
        guard case .array(let items) = json else { throw Misfit(json, isNot: "a list") }
        self = try items.map { try Element(json: $0) }
    }

    public var json: JSONValue { .array(self.map { $0.json }) }
}

extension Dictionary: JSONConvertible where Key == String, Value: JSONConvertible {
    public init(json: JSONValue) throws {
        self = try json.members().mapValues { try Value(json: $0) }
    }

    public var json: JSONValue { .object(self.mapValues { $0.json }) }
}

/// Lets a struct hold one of its own kind.
@propertyWrapper
public indirect enum Indirect<Value> {
    case holding(Value)

    public init(wrappedValue: Value) {
        self = .holding(wrappedValue)
    }

    public var wrappedValue: Value {
        get {
            switch self {
            case .holding(let value): return value
            }
        }
        set { self = .holding(newValue) }
    }
}

extension Indirect: Equatable where Value: Equatable {}
extension Indirect: Sendable where Value: Sendable {}
