/** Keep the newest message in view, unless the person has scrolled up to read. */

const NEAR = 32;

/**
 * @param {HTMLElement} scroller
 * @param {HTMLElement} content
 * @param {HTMLElement} button Shown while the end is out of view.
 * @returns {() => void} Goes to the end, and stays there.
 */
export function stickToEnd(scroller, content, button) {
  let stuck = true;
  let lastTop = 0;

  function settle() {
    if (stuck) scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    button.hidden = stuck || distance() < NEAR;
  }

  function distance() {
    return scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
  }

  function stick() {
    stuck = true;
    settle();
  }

  scroller.addEventListener("scroll", () => {
    // Growing content also moves the end away, so only a move upwards lets go.
    if (scroller.scrollTop < lastTop && distance() > 1) stuck = false;
    else if (distance() < NEAR) stuck = true;
    lastTop = scroller.scrollTop;
    button.hidden = stuck;
  });
  // What the person opens stays under their pointer.
  content.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary, [aria-expanded]")) {
      stuck = false;
      requestAnimationFrame(() => (stuck = distance() < NEAR));
    }
  });
  button.addEventListener("click", () => {
    stick();
    scroller.focus();
  });
  const observer = new ResizeObserver(settle);
  observer.observe(content);
  observer.observe(scroller);
  return stick;
}
