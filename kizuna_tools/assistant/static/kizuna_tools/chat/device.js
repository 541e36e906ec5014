/** A name for this browser that its owner can recognise on another device, and that no other one has. */

import { thisBrowser } from "./storage.js";

// In order, since browsers also claim to be the ones after them.
const BROWSERS = Object.entries({ Edge: /Edg/, Firefox: /Firefox|FxiOS/, Chrome: /Chrome|CriOS/, Safari: /Safari/ });
const SYSTEMS = ["iPhone", "iPad", "Android", "Windows", "Mac", "Linux"];

export function deviceName() {
  if (!thisBrowser.get("device")) {
    const agent = navigator.userAgent;
    const browser = BROWSERS.find(([, sign]) => sign.test(agent))?.[0];
    const system = SYSTEMS.find((name) => agent.includes(name));
    const mark = crypto.getRandomValues(new Uint16Array(1))[0].toString(16).padStart(4, "0");
    thisBrowser.set("device", [system, browser, `(${mark})`].filter(Boolean).join(" "));
  }
  return /** @type {string} */ (thisBrowser.get("device"));
}

/**
 * A header carries only ASCII safely.
 * @param {string} name
 */
export function wireName(name) {
  return name.trim().replace(/[^ -~]+/g, encodeURIComponent);
}

/** @param {string} name */
export function readableName(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}
