// Refreshes the elements that are marked data-live, and shows times in the reader's time zone.
"use strict";

const PERIOD_MS = 2000;

/** @param {ParentNode} root @returns {HTMLElement[]} */
const liveParts = (root) => Array.from(root.querySelectorAll("[data-live]"));

/** The HTML that the server last sent for each part. A part is replaced only if that changes. */
const sent = new Map(liveParts(document).map((part) => [part.dataset.live, part.innerHTML]));

/** @param {ParentNode} root */
function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const timeStyle = "precise" in time.dataset ? "medium" : "short";
    const options = { dateStyle: "medium", timeStyle, hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, options);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const key = document.querySelector("[name=idempotency_key]")?.getAttribute("value") ?? "";
  const answer = await fetch(location.href, { headers: { Accept: "text/html", "Idempotency-Key": key } });
  if (answer.status === 401 || answer.status === 404) return location.reload();
  if (!answer.ok) return;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const fresh of liveParts(page)) {
    const old = liveParts(document).find((part) => part.dataset.live === fresh.dataset.live);
    if (!old || sent.get(fresh.dataset.live) === fresh.innerHTML) continue;
    sent.set(fresh.dataset.live, fresh.innerHTML);
    localiseTimes(fresh);
    old.replaceWith(fresh);
  }
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  while (sent.size > 0) {
    await new Promise((wake) => setTimeout(wake, PERIOD_MS));
    if (!document.hidden) await refresh().catch(() => {});
  }
}

localiseTimes(document);
keepRefreshing();
