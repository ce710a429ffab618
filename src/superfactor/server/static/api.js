/** Requests to the server, and updates of the page from its responses. */
import { createElement } from "/component/elements.js";

const NOTICE_MILLISECONDS = 6000;
let noticeTimer;
let refreshCount = 0;

export const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");

/** Return the response, or throw an Error with the `message`, `code` and `status`. */
export async function sendRequest(method, url, body) {
  const headers = { "X-Requested-With": "superfactor" };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer. Is “superfactor serve” still running?");
  });
  if (response.ok) return response;
  const text = await response.text();
  // The head of an error page is skipped, because parsing its inline style violates the policy.
  const { code, message } = response.headers.get("Content-Type")?.includes("json")
    ? JSON.parse(text)
    : { message: parseHtml(text.split("</head>").at(-1)).querySelector("main p")?.textContent };
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), { code, status: response.status });
}

/** Return the JSON object that /v1/`path` responds with. */
export async function callApi(method, path, body) {
  const response = await sendRequest(method, `/v1/${path}`, body);
  return response.status === 204 ? {} : response.json();
}

export async function fetchDocument(url) {
  return parseHtml(await (await sendRequest("GET", url)).text());
}

/** Replace the changed `data-region` elements from the current address, and keep the focus. */
export async function refreshPage() {
  const requestNumber = ++refreshCount;
  const fresh = await fetchDocument(location.href);
  if (requestNumber !== refreshCount) return;
  const focusedId = document.activeElement.id;
  document.title = fresh.title;
  for (const region of document.querySelectorAll("[data-region]")) {
    const replacement = fresh.getElementById(region.id);
    const isEditing = region.querySelector(".rename");
    if (replacement && !isEditing && !region.isEqualNode(replacement)) region.replaceWith(replacement);
  }
  document.getElementById(focusedId)?.focus({ preventScroll: true });
  document.dispatchEvent(new CustomEvent("pagerefresh", { detail: fresh }));
}

/** Show `message` at the bottom of the window. An important one stays until it is dismissed. */
export function showNotice(message, { isImportant = false, canUndo = false } = {}) {
  const notice = document.getElementById("notice");
  const close = () => notice.replaceChildren();
  const undoButton = createElement("button", {}, "Undo");
  undoButton.dataset.action = "undo";
  notice.replaceChildren(
    createElement("div", { className: isImportant ? "important" : "" },
      createElement("span", { className: "grow" }, message),
      canUndo && undoButton,
      createElement("button", { className: "quiet", ariaLabel: "Dismiss", onclick: close }, "×")),
  );
  clearTimeout(noticeTimer);
  if (!isImportant) noticeTimer = setTimeout(close, NOTICE_MILLISECONDS);
}

/** Send a correction, refresh the page, and show `message` with an undo button. */
export async function applyCorrection(message, method, path, body) {
  const { warnings = [] } = await callApi(method, path, body);
  await refreshPage();
  showNotice([message, ...warnings].join(" "), { canUndo: true, isImportant: warnings.length > 0 });
}

/** Return an event handler that runs `action` once at a time, and shows its error. */
export function createHandler(action) {
  let isRunning = false;
  return async (...parameters) => {
    if (isRunning) return;
    isRunning = true;
    try {
      await action(...parameters);
    } catch (error) {
      showNotice(error.message, { isImportant: true });
    } finally {
      isRunning = false;
    }
  };
}

/** Show `message` in #results while `loadNodes` runs, and then its nodes or its error. */
export async function showResults(message, loadNodes) {
  const results = document.getElementById("results");
  const placeholder = createElement("p", { className: "muted" }, createElement("progress"), ` ${message}`);
  results.replaceChildren(placeholder);
  const nodes = await loadNodes().catch((error) => [
    createElement("p", { className: "warning" }, error.message),
  ]);
  placeholder.replaceWith(...nodes); // This has no effect if a later call removed it.
}
