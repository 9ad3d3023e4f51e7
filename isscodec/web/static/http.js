// Requests to the local server. URLs are relative to the page, whose path contains the token.

async function sendRequest(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    throw new Error("The server is not responding. Start it again, and open its new URL.");
  }
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export async function fetchJson(url, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(url, { method, headers, body: JSON.stringify(body) })).json();
}

export async function fetchFloats(url) {
  return new Float32Array(await (await sendRequest(url)).arrayBuffer());
}
