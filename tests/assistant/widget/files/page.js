window.chat = document.querySelector("kizuna-chat");
window.heard = [];

for (const name of ["kizuna:tool-result", "kizuna:tool-error"]) {
  document.addEventListener(name, ({ detail }) => heard.push(detail));
}

chat.registerRenderer("signups.chart", ({ total }) =>
  Object.assign(document.createElement("output"), { textContent: `${total} sign-ups` }),
);

chat.registerHandler("switch_theme", async ({ theme }) => {
  localStorage.runs = Number(localStorage.runs ?? 0) + 1;
  if (theme === "never") await new Promise(() => {});
  if (theme === "plaid") throw new Error("There is no plaid theme.");
  chat.theme = theme;
  return { theme };
});
