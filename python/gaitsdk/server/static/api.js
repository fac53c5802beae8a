// Calls to the HTTP API. URLs are relative, so that a proxy may serve the page under a prefix.

const token = sessionStorage.getItem("gaitsdk-token");

async function sendRequest(path, options = {}) {
  const headers = { Authorization: `Bearer ${token}`, ...options.headers };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server did not answer.");
  });
  if (response.status === 401) location.replace("sign-in");
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    const message = body.message ?? `The server answered with status ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  return response;
}

export async function getJson(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  return (await sendRequest(`${path}?${query}`)).json();
}

export async function getBlob(path) {
  return (await sendRequest(path)).blob();
}

export async function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Return the first `pageCount` pages of a listing as one page. */
export async function getPages(path, parameters, pageCount) {
  const page = await getJson(path, parameters);
  for (let index = 1; index < pageCount && page.next_cursor; index++) {
    const next = await getJson(path, { ...parameters, cursor: page.next_cursor });
    page.items.push(...next.items);
    page.next_cursor = next.next_cursor;
  }
  return page;
}
