// Tell the chat how tall this page is, so that its card fits.
new ResizeObserver(() => {
  parent.postMessage({ __kizuna_height: document.documentElement.offsetHeight }, "*");
}).observe(document.documentElement);
