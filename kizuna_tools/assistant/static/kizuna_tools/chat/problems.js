/** The ways in which a request fails. */

/** The connection failed, so the request may or may not have arrived. */
export class Disconnected extends Error {}

/** The server said no. */
export class Refused extends Error {
  /** @param {{status: number, message?: string, body?: any}} refusal */
  constructor({ status, message, body }) {
    const reason = body?.detail ?? message;
    const fields = status === 400 ? sentences(body?.detail ? body.errors : body) : [];
    super(fields.length ? fields.join("\n") : (reason ?? ""));
    this.status = status;
    this.body = body;
  }

  get signedOut() {
    return this.status === 401 || this.status === 403;
  }

  /** @param {Response} response */
  static async from(response) {
    // A proxy's "bad gateway" page says no more than a dropped connection does.
    const body = await response.json().catch(() => null);
    if (body === null && response.status > 500) return new Disconnected();
    // A middleware that demands a login redirects to its page.
    return new Refused({ status: response.type === "opaqueredirect" ? 401 : response.status, body });
  }
}

/** The server did not take some of a message's files, so the message was not sent. */
export class FilesRefused extends Error {
  /** @param {Map<File, Refused>} refusals */
  constructor(refusals) {
    super();
    this.refusals = refusals;
  }
}

/**
 * DRF's field errors, which nest as the input does.
 * @param {any} errors
 * @returns {string[]}
 */
function sentences(errors, field = "") {
  if (typeof errors === "string") return [field ? `${labelFor(field)}: ${errors}` : errors];
  return Object.entries(errors ?? {}).flatMap(([key, inner]) => {
    const unnamed = Array.isArray(errors) || ["non_field_errors", "prompt", "answer", "file"].includes(key);
    return sentences(inner, unnamed ? field : key);
  });
}

/** @param {string} field Such as `due_date` or `dueDate`. */
export function labelFor(field) {
  const words = field.replace(/([a-z])([A-Z])/g, "$1 $2").replaceAll("_", " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}
