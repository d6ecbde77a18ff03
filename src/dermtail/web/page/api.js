// Calls to the server. A failure is an Error whose message is fit to show.

export async function call(route, token, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  for (;;) {
    const response = await fetch(route, { method: body ? "POST" : "GET", headers, body }).catch(() => {
      throw new Error("The server did not answer, or the file could not be opened. Try again.");
    });
    if (response.ok) return response.json();
    if (response.status !== 503) {
      const { detail } = await response.json().catch(() => ({ detail: `The server failed (${response.status}).` }));
      throw Object.assign(new Error(detail), { status: response.status });
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
