import kizuna.*
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.runBlocking

fun main(arguments: Array<String>) = runBlocking {
    val (baseUrl, token) = arguments
    val client = KizunaClient(baseUrl) { mapOf("Authorization" to "Token $token") }
    val id = client.helperCreateConversation().id
    val asked = client.helperSend(id, Message(prompt = "Save these")).toList()
    val batch = readToolCalls(asked).first().batch!!
    val (unticked, ticked) = readToolCalls(asked).filter { it.batchId == batch.id }.partition { it.batchRow == 3L }
    val more = client.helperSend(id, Message(answers = ticked.approveAll() + unticked.declineAll())).toList()

    val calls = listOf("yes", "no").map { client.runTool(ToolInput.NotesCreate(NotesCreateInput(NotesCreateInputBody(it)))) }
    val results = client.answerCalls(Answers(calls.take(1).approveAll() + calls.drop(1).declineAll())).results
    val seen = batch.refused.map { it.row } +
        readToolCalls(asked + more).map { it.state.value } +
        client.listCalls(ListCallsQuery(batch = batch.id)).results.size +
        results.map { it.state.value }
    println(seen.joinToString(" "))
}
