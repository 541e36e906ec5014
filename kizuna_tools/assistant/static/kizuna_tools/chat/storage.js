/** JSON in the browser's storage, which a person or a quota may refuse. Memory is then used instead. */

export class Store {
  /** @type {Map<string, any>} */
  #unsaved = new Map();
  #area;

  /** @param {"localStorage" | "sessionStorage"} area */
  constructor(area) {
    this.#area = area;
  }

  /** @param {string} key */
  get(key) {
    if (this.#unsaved.has(key)) return this.#unsaved.get(key);
    try {
      return JSON.parse(window[this.#area].getItem(`kizuna:${key}`) ?? "null");
    } catch {
      return null;
    }
  }

  /**
   * @param {string} key
   * @param {any} value Null removes it.
   */
  set(key, value) {
    try {
      if (value === null) window[this.#area].removeItem(`kizuna:${key}`);
      else window[this.#area].setItem(`kizuna:${key}`, JSON.stringify(value));
      this.#unsaved.delete(key);
    } catch {
      this.#unsaved.set(key, value);
    }
  }

  /**
   * @param {string} key
   * @param {() => void} listener Called when another tab changes the value.
   * @param {AbortSignal} signal
   */
  watch(key, listener, signal) {
    addEventListener("storage", (event) => event.key === `kizuna:${key}` && listener(), { signal });
  }
}

export const thisBrowser = new Store("localStorage");
export const thisTab = new Store("sessionStorage");
