// Fetches the page again and changes only what differs, so that scrolling, focus, a selection
// and an unfolded list all survive.
const EVERY_MS = 1500;
const TIMEOUT_MS = 10000;

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.nodeType !== Node.ELEMENT_NODE) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, at) => (before[at] ? patch(before[at], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh() {
  const lost = document.getElementById("lost");
  try {
    if (document.hidden) return;
    // fetch refuses an address that holds a password, as the page's own may.
    const address = location.origin + location.pathname;
    const answer = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!answer.ok) throw new Error(answer.statusText);
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    patch(document.querySelector("main"), fresh.querySelector("main"));
    document.title = fresh.title;
    lost.hidden = true;
  } catch {
    lost.hidden = false;
  } finally {
    setTimeout(refresh, EVERY_MS);
  }
}

setTimeout(refresh, EVERY_MS);
