// Calls to the server. A failure is an Error whose message is fit to show.
// Its `status` is the server's, or 0 if the server could not be reached.

export async function call(route, token, body, signal) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  for (;;) {
    let response, answer;
    try {
      response = await fetch(route, { method: body ? "POST" : "GET", headers, body, signal });
      if (response.ok) return await response.json();
      answer = await response.json().catch(() => ({}));
    } catch {
      throw Object.assign(new Error("The server does not answer."), { status: 0 });
    }
    // A proxy answers for a server that is down, with a page of its own.
    const status = response.status > 501 && !answer.detail ? 0 : response.status;
    if (status !== 503) throw Object.assign(new Error(answer.detail ?? `The server failed (${response.status}).`), { status });
    await pause(1);
  }
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
