/** For a field in which null and absent are different things to say. */
sealed interface Maybe<out T> {
    data object Absent : Maybe<Nothing>
    data class Of<T>(val value: T) : Maybe<T>
}

/** JSON that does not fit its type. */
class Misfit(message: String) : JsonParseException(message)

/** Each type's companion is one. None uses reflection, so a shrinker needs no rules. */
interface Codec<T> {
    fun decode(element: JsonElement): T
    fun encode(value: T): JsonElement
}

private object JsonCodec : Codec<JsonElement> {
    override fun decode(element: JsonElement) = element
    override fun encode(value: JsonElement) = value
}

private object StringCodec : Codec<String> {
    override fun decode(element: JsonElement): String = element.asScalar("text") { isString }.asString
    override fun encode(value: String) = JsonPrimitive(value)
}

private object BooleanCodec : Codec<Boolean> {
    override fun decode(element: JsonElement) = element.asScalar("true or false") { isBoolean }.asBoolean
    override fun encode(value: Boolean) = JsonPrimitive(value)
}

private object DoubleCodec : Codec<Double> {
    override fun decode(element: JsonElement) = element.asScalar("a number") { isNumber }.asDouble
    override fun encode(value: Double) = JsonPrimitive(value)
}

private object LongCodec : Codec<Long> {
    override fun decode(element: JsonElement) = try {
        element.asScalar("a whole number") { isNumber }.asBigDecimal.longValueExact()
    } catch (error: ArithmeticException) {
        throw Misfit("$element is not a whole number that fits a Long")
    }

    override fun encode(value: Long) = JsonPrimitive(value)
}

private object DecimalCodec : Codec<BigDecimal> {
    override fun decode(element: JsonElement) =
        element.asScalar("a decimal") { !isBoolean }.asString.toBigDecimalOrNull() ?: throw Misfit("$element is not a decimal")

    override fun encode(value: BigDecimal) = JsonPrimitive(value.toPlainString())
}

private class NullableCodec<T>(val of: Codec<T>) : Codec<T?> {
    override fun decode(element: JsonElement) = if (element.isJsonNull) null else of.decode(element)
    override fun encode(value: T?): JsonElement = if (value == null) JsonNull.INSTANCE else of.encode(value)
}

private class ArrayCodec<T>(val of: Codec<T>) : Codec<List<T>> {
    override fun decode(element: JsonElement) = (element as? JsonArray ?: throw Misfit("$element is not a list")).map(of::decode)
    override fun encode(value: List<T>) = JsonArray().apply { value.forEach { add(of.encode(it)) } }
}

private class MapCodec<T>(val of: Codec<T>) : Codec<Map<String, T>> {
    override fun decode(element: JsonElement) = element.asFields().entrySet().associate { it.key to of.decode(it.value) }
    override fun encode(value: Map<String, T>) = JsonObject().apply { value.forEach { (key, item) -> add(key, of.encode(item)) } }
}

private inline fun <T> fitting(decode: () -> T): T? = try {
    decode()
} catch (error: JsonParseException) {
    null
}

/** A union's options may overlap. The one that keeps the most fields wins. */
private fun <T : Any> Codec<T>.bestOf(vararg options: () -> T): T =
    options.mapNotNull { fitting(it) }.maxByOrNull { (encode(it) as? JsonObject)?.size() ?: 0 } ?: throw Misfit("No option fits")

private fun JsonElement.asScalar(kind: String, fits: JsonPrimitive.() -> Boolean) =
    (this as? JsonPrimitive)?.takeIf(fits) ?: throw Misfit("$this is not $kind")

private fun JsonElement.asFields() = this as? JsonObject ?: throw Misfit("$this is not an object")

private fun <T> JsonObject.required(key: String, codec: Codec<T>): T = codec.decode(get(key) ?: throw Misfit("$key is missing"))

private fun <T> JsonObject.optional(key: String, codec: Codec<T>): T? =
    get(key)?.takeUnless { it.isJsonNull && codec !== JsonCodec }?.let(codec::decode)

private fun <T> JsonObject.maybe(key: String, codec: Codec<T>): Maybe<T> = if (has(key)) Maybe.Of(required(key, codec)) else Maybe.Absent

private fun JsonObject.without(vararg keys: String) = MapCodec(JsonCodec).decode(this) - keys.toSet()

private fun <T> JsonObject.put(key: String, codec: Codec<T>, value: T) = add(key, codec.encode(value))

private fun <T> JsonObject.putOptional(key: String, codec: Codec<T>, value: T?) = value?.let { put(key, codec, it) }

private fun <T> JsonObject.putMaybe(key: String, codec: Codec<T>, value: Maybe<T>) {
    if (value is Maybe.Of) put(key, codec, value.value)
}
