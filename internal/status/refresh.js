// Only sections that have changed are replaced, so that a selection in the others survives.
async function refresh() {
  try {
    const reply = await fetch(location.pathname, {signal: AbortSignal.timeout(5000)});
    const next = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const shown of document.querySelectorAll("[data-live]")) {
      const fresh = next.getElementById(shown.id); // an error page has none, and throws
      if (!fresh.isEqualNode(shown)) shown.replaceWith(fresh);
    }
    document.body.classList.remove("lost");
  } catch {
    document.body.classList.add("lost");
  }
}
(async () => {
  for (;;) {
    await new Promise(wake => setTimeout(wake, 2000));
    if (!document.hidden) await refresh();
  }
})();
