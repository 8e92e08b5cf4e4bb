// Fetches the page again and changes only what differs, so that scrolling, focus, a selection
// and an unfolded list all survive.
const EVERY_MS = 1500;
const TIMEOUT_MS = 10000;

// Rows have a data-key, so that one that is added above does not rewrite the others.
const kind = (node) => [node.nodeName, node.id, node.dataset?.key].join();

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    // Text that is being copied stays as it is until it is let go.
    if (!isSelected(shown)) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patchChildren(shown, [...fresh.childNodes]);
}

function patchChildren(parent, coming) {
  const isText = (node) => node.nodeType !== Node.ELEMENT_NODE;
  let next = parent.firstChild;
  const dropNext = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  while (coming.length) {
    const wanted = (old) =>
      isText(old) ? isText(coming[0]) : coming.some((node) => kind(node) === kind(old));
    while (next && !wanted(next)) dropNext();
    const node = coming.shift();
    if (next && kind(next) === kind(node)) {
      patch(next, node);
      next = next.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
  while (next) dropNext();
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
