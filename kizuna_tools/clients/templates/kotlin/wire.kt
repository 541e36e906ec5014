/** A request was refused, or a stream was cut before its `done` or `error`, which has the status 0. */
class KizunaException(message: String, val status: Int, val body: JsonElement? = null) : IOException(message)

/** A file to upload. */
class KizunaFile(val name: String, val bytes: ByteArray, val contentType: String = "application/octet-stream")

private class KizunaBody(val contentType: String, val bytes: ByteArray) {
    constructor(json: JsonElement) : this("application/json", json.toString().toByteArray())
}

private fun formWithFile(part: String, file: KizunaFile): KizunaBody {
    require(file.contentType.none { it < ' ' }) { "A file's contentType cannot hold a control character." }
    val boundary = java.util.UUID.randomUUID()
    // As a browser escapes it.
    val name = file.name.replace(Regex("[\"\r\n]")) { encoded(it.value) }
    val head = "--$boundary\r\nContent-Disposition: form-data; name=\"$part\"; filename=\"$name\"\r\n" +
        "Content-Type: ${file.contentType}\r\n\r\n"
    val bytes = head.toByteArray() + file.bytes + "\r\n--$boundary--\r\n".toByteArray()
    return KizunaBody("multipart/form-data; boundary=$boundary", bytes)
}

private suspend fun KizunaClient.askJson(method: String, path: String, query: JsonElement?, body: KizunaBody?) =
    JsonParser.parseString(lines(method, path, query, body, "application/json").toList().joinToString("\n"))

/** The server-sent events of a response, up to `done` or `error`. */
private fun KizunaClient.askStream(method: String, path: String, query: JsonElement?, body: KizunaBody?) =
    flow {
        var (event, seq, ended) = Triple("message", 0L, false)
        val data = mutableListOf<String>()
        lines(method, path, query, body, "text/event-stream").transformWhile { line ->
            val value = line.substringAfter(':', "").removePrefix(" ")
            when (line.substringBefore(':')) {
                "event" -> event = value
                "data" -> data.add(value)
                "id" -> seq = value.toLongOrNull() ?: seq
            }
            if (line.isEmpty() && data.isNotEmpty()) {
                emit(Frame(event, JsonParser.parseString(data.joinToString("\n")), seq))
                ended = event == "done" || event == "error"
                event = "message"
                data.clear()
            }
            !ended
        }.collect(this)
        if (!ended) throw KizunaException("The stream was cut before it ended.", 0)
    }

/** Reading blocks and cannot be interrupted, so it has a thread of its own that nobody waits for. */
private fun KizunaClient.lines(method: String, path: String, query: JsonElement?, body: KizunaBody?, wanted: String) =
    callbackFlow {
        val connection = URI(baseUrl.trimEnd('/') + path + search(query)).toURL().openConnection() as HttpURLConnection
        thread(isDaemon = true, name = "kizuna-client") {
            try {
                ask(connection, method, body, wanted)
                connection.inputStream.bufferedReader().useLines { lines -> lines.all { trySendBlocking(it).isSuccess } }
                close()
            } catch (error: Exception) {
                val wasCut = error is IOException && error !is KizunaException && connection.contentType == wanted
                close(if (wasCut) KizunaException("The response was cut before it ended: $error", 0) else error)
            }
        }
        awaitClose { thread(isDaemon = true) { connection.disconnect() } }
    }

private fun KizunaClient.ask(connection: HttpURLConnection, method: String, body: KizunaBody?, wanted: String) {
    connection.requestMethod = method
    connection.connectTimeout = timeoutMillis
    connection.readTimeout = timeoutMillis
    // A redirect would turn a POST into a GET of a sign-in page.
    connection.instanceFollowRedirects = false
    connection.setRequestProperty("Accept", "application/json, text/event-stream")
    device?.let { connection.setRequestProperty("Kizuna-Device", it) }
    headers().forEach { (name, value) -> connection.setRequestProperty(name, value) }
    if (method == "POST" || body != null) {
        val sent = body ?: KizunaBody(JsonObject())
        connection.setRequestProperty("Content-Type", sent.contentType)
        // With a fixed length, the platform does not send a write again by itself.
        connection.setFixedLengthStreamingMode(sent.bytes.size)
        connection.doOutput = true
        connection.outputStream.use { it.write(sent.bytes) }
    }
    val status = connection.responseCode
    if (status !in 200..299) throw refusal(status, connection.errorStream?.bufferedReader()?.readText().orEmpty())
    if (!connection.contentType.orEmpty().startsWith(wanted)) {
        throw KizunaException("Expected $wanted but got ${connection.contentType}. Check baseUrl.", status)
    }
}

private fun refusal(status: Int, text: String): KizunaException {
    // A proxy's error page is not JSON.
    val body = if (text.startsWith("{")) fitting { JsonParser.parseString(text) } else null
    val detail = fitting { body?.asFields()?.optional("detail", StringCodec) }
    return KizunaException(detail ?: "The server answered $status. ${body ?: ""}".trim(), status, body)
}

private fun search(query: JsonElement?): String {
    val pairs = query?.asFields()?.entrySet().orEmpty().flatMap { (key, value) ->
        (value as? JsonArray ?: listOf(value)).filterIsInstance<JsonPrimitive>().map { "${encoded(key)}=${encoded(it.asString)}" }
    }
    return if (pairs.isEmpty()) "" else pairs.joinToString("&", prefix = "?")
}

/** A value as one segment of a path. */
private fun segment(value: Any): String {
    require(value !in listOf("", ".", "..")) { "\"$value\" cannot be part of a path." }
    return encoded(value.toString())
}

private fun encoded(text: String) = URLEncoder.encode(text, "UTF-8").replace("+", "%20")
