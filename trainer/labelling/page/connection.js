// Talks to the command. The page shows only what that has read from the disk.
const token = new URLSearchParams(location.search).get("token");
const addressOf = (path, values) => `${path}?${new URLSearchParams({ token, ...values })}`;
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const PATIENCE = { state: 8000, change: 20000, screen: 60000 };
const LOST = "The connection is lost. All that was shown as saved is on the disk. If the command has ended, run it again and open its new address.";

let queue = Promise.resolve();
let unsaved = 0;
let trouble = "";

/** Run jobs one after another, so that an old answer never replaces a newer one. */
function inTurn(job) {
  queue = queue.then(job).catch(reportError);
  return queue;
}

/** Ask until there is an answer, which a change can bear, as making it twice does no harm. A refusal gives null. */
async function ask(path, change) {
  for (;;) {
    try {
      const sent = change ? { method: "POST", body: JSON.stringify(change) } : {};
      const response = await fetch(addressOf(path), { ...sent, cache: "no-store", signal: AbortSignal.timeout(PATIENCE[path]) });
      const text = await response.text();
      trouble = response.ok || response.status === 400 ? "" : response.status === 409 ? text : LOST;
      showStatus();
      if (response.ok) return JSON.parse(text);
      if (!trouble) return toast(text) ?? null;
    } catch {
      trouble = LOST;
      showStatus();
    }
    await pause(1000);
  }
}

function showStatus() {
  const [kind, words] = trouble ? ["failed", unsaved ? "Not saved" : "Cannot save"] : unsaved ? ["saving", "Saving…"] : ["saved", `Saved in ${given.file}`];
  one("#status").dataset.state = kind;
  if (one("#status").value !== words) one("#status").value = words;
  if (one("#trouble").textContent !== trouble) one("#trouble").textContent = trouble;
  one("#trouble").hidden = !trouble;
  document.body.classList.toggle("offline", Boolean(trouble));
}

window.addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
