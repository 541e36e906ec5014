import kizuna.*
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.flow.toList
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

    fileReceipt(client)
    answerLate(client)
}

suspend fun fileReceipt(client: KizunaClient) {
    val id = client.helperCreateConversation().id
    val attachment = client.helperUploadAttachment(id, KizunaFile("Café.bin", ByteArray(256) { it.toByte() }))
    val asked = client.helperSend(id, Message(prompt = "File this receipt", attachments = listOf(attachment.id))).toList()
    client.helperSend(id, Message(answer = readToolCalls(asked).single().approve())).toList()
}

suspend fun answerLate(client: KizunaClient) {
    val notes = client.runTool(ToolInput.NotesList(NotesListInput())).output as ToolOutput.NotesList
    val params = NotesPartialUpdateInputParams(notes.value.single().id)
    val waiting = listOf("tea", "coffee").map {
        client.runTool(ToolInput.NotesPartialUpdate(NotesPartialUpdateInput(params, NotesPartialUpdateInputBody(it))))
    }
    try {
        for (call in waiting) client.answerCall(call.recordId!!, call.approve())
    } catch (refused: KizunaException) {
        println(refused.status)
    }
}
