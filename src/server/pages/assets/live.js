// Refreshes the elements that are marked data-live, says when it cannot, and shows times in the reader's time zone.
"use strict";

const PERIOD_MS = 2000;
const TIMEOUT_MS = 10000;

/** @param {ParentNode} root @returns {HTMLElement[]} */
const liveParts = (root) => Array.from(root.querySelectorAll("[data-live]"));

/** The HTML that the server last sent for each part. A part is replaced only if that changes. */
const sent = new Map(liveParts(document).map((part) => [part.dataset.live, part.innerHTML]));

/** @param {ParentNode} root */
function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const timeStyle = "precise" in time.dataset ? "medium" : "short";
    const options = { dateStyle: "medium", timeStyle, hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, options);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const key = document.querySelector("[name=idempotency_key]")?.getAttribute("value") ?? "";
  const headers = { Accept: "text/html", "Idempotency-Key": key };
  const answer = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (answer.status === 401 || answer.status === 404) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const fresh of liveParts(page)) {
    const old = liveParts(document).find((part) => part.dataset.live === fresh.dataset.live);
    if (!old || sent.get(fresh.dataset.live) === fresh.innerHTML) continue;
    sent.set(fresh.dataset.live, fresh.innerHTML);
    localiseTimes(fresh);
    old.replaceWith(fresh);
  }
}

/** Shows or hides the notice that the page is out of date. @param {Date | null} since */
function showOffline(since) {
  const notice = document.getElementById("offline");
  notice.hidden = !since;
  if (since) notice.querySelector("time").dateTime = since.toISOString();
  localiseTimes(notice);
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  let refreshed = new Date();
  while (sent.size > 0) {
    await new Promise((wake) => setTimeout(wake, PERIOD_MS));
    if (document.hidden) continue;
    const isFresh = await refresh().then(() => true, () => false);
    if (isFresh) refreshed = new Date();
    showOffline(isFresh ? null : refreshed);
  }
}

// The box is a text area so that a pasted log keeps its lines. Enter still sends a sentence.
document.addEventListener("keydown", (event) => {
  if (event.target.id !== "sentence" || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

localiseTimes(document);
keepRefreshing();
