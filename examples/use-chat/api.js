/** Requests to the assistant's routes. Change these two addresses, and `headers` if you sign in with a token. */

export const ASSISTANT = "/assistant/";
export const SIGN_IN = `/accounts/login/?next=${encodeURIComponent(location.pathname)}`;

const headers = () => ({ "X-CSRFToken": document.cookie.match(/\bcsrftoken=([^;]+)/)?.[1] ?? "" });

/** `fetch`, except that a failure is an error whose message a person can read. */
export async function request(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { ...options.headers, ...headers() } }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = response.status === 401 ? "You are signed out." : (problem.detail ?? sentences(problem).join(" "));
  throw Object.assign(new Error(message || "The server could not answer."), { status: response.status });
}

export async function get(path) {
  return (await request(ASSISTANT + path)).json();
}

export function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return request(ASSISTANT + path, options);
}

/** The messages in DRF's field errors, however they are nested. */
function sentences(errors) {
  return typeof errors === "string" ? [errors] : Object.values(errors ?? {}).flatMap(sentences);
}
