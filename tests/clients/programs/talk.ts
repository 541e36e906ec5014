import { KizunaClient, KizunaError, decline } from "./kizuna.js";

export async function talk(baseUrl: string, token: string) {
  const client = new KizunaClient({ baseUrl, headers: () => ({ Authorization: `Token ${token}` }) });
  const counted = await client.runTool("words.count", { body: { text: "naïve 絆 words" } });
  const waiting = await client.runTool("notes.create", { body: { text: "Never saved" } });
  const declined = await client.answerCall(waiting.recordId ?? "", decline(waiting));
  const refused = await new KizunaClient({ baseUrl }).listTools().catch((error: KizunaError) => error.status);

  const { id } = await client.helperCreateConversation();
  const control = new AbortController();
  let aborted = "";
  try {
    for await (const _ of client.helperSend(id, { prompt: "Export the workspace" }, control)) control.abort();
  } catch (error) {
    aborted = (error as Error).name;
  }
  await client.helperDeleteConversation(id);
  return [counted.output?.words, waiting.state, declined.state, refused, aborted];
}
