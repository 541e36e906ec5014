import { KizunaClient, KizunaError, approve, decline, readToolCalls, type HelperEvent, type Message } from "./kizuna.js";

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

function chat(client: KizunaClient, id: string) {
  const events: HelperEvent[] = [];
  return async (message: Message) => {
    for await (const event of client.helperSend(id, message)) events.push(event);
    return readToolCalls(events).at(-1)!;
  };
}

export async function fileReceipt(baseUrl: string, token: string) {
  const client = new KizunaClient({ baseUrl, headers: { Authorization: `Token ${token}` } });
  const { id } = await client.helperCreateConversation();
  const send = chat(client, id);
  const bytes = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  const attachment = await client.helperUploadAttachment(id, new File([bytes], "Café.bin"));
  const row = await send({ prompt: "File this receipt", attachments: [attachment.id], context: { page: 1 } });
  return [row.title, row.confirm, (await send({ answer: approve(row) })).state];
}

export async function answerLate(baseUrl: string, token: string) {
  const client = new KizunaClient({ baseUrl, headers: { Authorization: `Token ${token}` } });
  const send = chat(client, (await client.helperCreateConversation()).id);
  await send({ answer: approve(await send({ prompt: "Remember milk" }), { always: true }) });
  const unasked = await send({ prompt: "Remember eggs" });
  if (unasked.name !== "notes.create" || unasked.state !== "done") return unasked.state;

  const params = { id: unasked.output.id };
  const first = await client.runTool("notes.partial_update", { params, body: { text: "tea" } });
  const second = await client.runTool("notes.partial_update", { params, body: { text: "coffee" } });
  await client.answerCall(first.recordId ?? "", approve(first));
  return client.answerCall(second.recordId ?? "", approve(second)).catch((error: KizunaError) => error.status);
}

export async function answerMany(baseUrl: string, token: string) {
  const client = new KizunaClient({ baseUrl, headers: { Authorization: `Token ${token}` } });
  const { id } = await client.helperCreateConversation();
  const events: HelperEvent[] = [];
  for await (const event of client.helperSend(id, { prompt: "Save these" })) events.push(event);
  const batch = readToolCalls(events)[0]!.batch!;
  const rows = readToolCalls(events).filter((row) => row.batchId === batch.id);
  const answers = rows.map((row) => (row.batchRow === 3 ? decline(row) : approve(row)));
  for await (const event of client.helperSend(id, { answers })) events.push(event);

  const yes = await client.runTool("notes.create", { body: { text: "yes" } });
  const no = await client.runTool("notes.create", { body: { text: "no" } });
  const { results } = await client.answerCalls({ answers: [approve(yes), decline(no)] });
  return [
    ...batch.refused.map(({ row }) => row),
    ...readToolCalls(events).map(({ state }) => state),
    (await client.listCalls({ batch: batch.id })).results.length,
    ...results.map(({ state }) => state),
  ].join(" ");
}
