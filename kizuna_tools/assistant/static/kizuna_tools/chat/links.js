/** Which of a conversation's links may be live. The server decides, and none is until it has said so. */

const PER_REQUEST = 100;

export class Links {
  /** Rises whenever what is drawn may be out of date. */
  version = 0;
  /** @type {Map<string, boolean | undefined>} */
  #known = new Map();
  /** @type {Set<string>} */
  #due = new Set();
  #asking = false;
  #ask;
  #onChange;

  /**
   * @param {(addresses: string[]) => Promise<string[]>} ask Gives those that may be live.
   * @param {() => void} onChange
   */
  constructor(ask, onChange) {
    this.#ask = ask;
    this.#onChange = onChange;
  }

  /**
   * @param {string} address
   * @returns {boolean | undefined} Nothing, until the server has answered.
   */
  isLive(address) {
    if (!this.#known.has(address)) {
      this.#known.set(address, undefined);
      this.#enqueue(address);
    }
    return this.#known.get(address);
  }

  /** Ask again about those that are not live, since a later prompt or result may hold them. */
  review() {
    for (const [address, isLive] of this.#known) if (!isLive) this.#enqueue(address);
  }

  /** @param {string} address */
  #enqueue(address) {
    this.#due.add(address);
    if (!this.#asking) queueMicrotask(() => this.#askForDue());
    this.#asking = true;
  }

  async #askForDue() {
    while (this.#due.size) {
      const addresses = [...this.#due].slice(0, PER_REQUEST);
      for (const address of addresses) this.#due.delete(address);
      // Without an answer they are text that shows its address, until the next review.
      const live = await this.#ask(addresses).catch(() => /** @type {string[]} */ ([]));
      const changed = addresses.filter((address) => this.#known.get(address) !== live.includes(address));
      for (const address of changed) this.#known.set(address, live.includes(address));
      if (!changed.length) continue;
      this.version++;
      this.#onChange();
    }
    this.#asking = false;
  }
}
