// Needs Gson and kotlinx.coroutines.
@file:Suppress("unused", "ClassName", "PropertyName", "NonAsciiCharacters", "RemoveRedundantQualifierName")

package {{ package }}

import com.google.gson.JsonArray
import com.google.gson.JsonElement
import com.google.gson.JsonNull
import com.google.gson.JsonObject
import com.google.gson.JsonParseException
import com.google.gson.JsonParser
import com.google.gson.JsonPrimitive
import java.io.IOException
import java.math.BigDecimal
import java.net.HttpURLConnection
import java.net.URI
import java.net.URLEncoder
import kotlin.concurrent.thread
import kotlinx.coroutines.channels.awaitClose
import kotlinx.coroutines.channels.trySendBlocking
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.callbackFlow
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.flow.map
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.flow.transformWhile

{% include "types" %}
{% include "tools" %}
{% include "events" %}
{% include "rows" %}
{% include "answers" %}
{% include "client" %}
{% include "wire" %}
{% include "codecs" %}
