// Not a module, so that it runs before the first paint. Django's admin keeps its theme under the same key.

/** @param {"light" | "dark" | "auto"} theme */
function setTheme(theme) {
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";

addEventListener("DOMContentLoaded", () => {
  const { dataset } = document.documentElement;
  document.getElementById("theme")?.addEventListener("click", () => {
    const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = dataset.theme === "auto" ? systemIsDark : dataset.theme === "dark";
    setTheme(isDark ? "light" : "dark");
  });
});
