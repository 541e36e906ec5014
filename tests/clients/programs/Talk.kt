import kizuna.*
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.runBlocking

fun main(arguments: Array<String>) = runBlocking {
    val (baseUrl, token) = arguments
    println(remember(baseUrl, token))

    val client = KizunaClient(baseUrl) { mapOf("Authorization" to "Token $token") }
    val counted = client.runTool(ToolInput.WordsCount(WordsCountInput(WordsCountInputBody("naïve 絆 words")))).output
    println(if (counted is ToolOutput.WordsCount) counted.value.words else counted)
    try {
        KizunaClient(baseUrl).listTools()
    } catch (refused: KizunaException) {
        println(refused.status)
    }

    val id = client.helperCreateConversation().id
    client.helperSend(id, Message(prompt = "Export the workspace")).first()
    println(client.helperRenameConversation(id, ConversationTitle("Renamed")).title)
    client.helperDeleteConversation(id)
}
