const suspects = all(".suspect");
const findingOf = (card) => given.findings[card.id];
const undoable = [];

for (const image of all("img[data-picture]")) {
  image.loading = "lazy";
  image.src = given.pictures[image.dataset.picture];
}

// Each decision has an entry of its own, written only when it is made, so that tabs cannot erase each other's.
const unstored = new Map();
const entryOf = (name) => `trainer audit ${given.id} ${name}`;

function recall(name) {
  try {
    return unstored.has(name) ? unstored.get(name) : JSON.parse(localStorage.getItem(entryOf(name)));
  } catch {
    return null;
  }
}

function remember(name, value) {
  try {
    localStorage.setItem(entryOf(name), JSON.stringify(value));
  } catch {
    unstored.set(name, value);
    one("#unstored").hidden = false;
    window.onbeforeunload = (event) => event.preventDefault();
  }
}

/** Give the cards a decision: its `choice`, with a `label` or the copy that `stays` where it needs one. */
function decide(cards, decision) {
  if (cards.every((card) => JSON.stringify(recall(card.id)) === JSON.stringify(decision))) return; // as at a second click
  undoable.push(cards.map((card) => [card, recall(card.id)]));
  for (const card of cards) remember(card.id, decision);
  show();
}

function undo() {
  const earlier = undoable.pop();
  if (!earlier) return;
  for (const [card, decision] of earlier) remember(card.id, decision);
  show();
  earlier[0][0].focus();
}

/** Return the pictures that are removed for their own sake, and not as copies. */
function removedAlone() {
  const removes = (card) => recall(card.id)?.choice === { label: "remove", outlier: "accept" }[findingOf(card).issue];
  return new Set(suspects.filter((card) => !isOfCopies(card) && removes(card)).map((card) => findingOf(card).images[0].picture));
}

const isOfCopies = (card) => findingOf(card).images.length > 1;

/** Return the copies that stay. If another card removes the one that was meant to, the next best takes its place. */
function staying(card, removed) {
  const { images } = findingOf(card);
  if (images.some((each) => each.is_scored)) return images.filter((each) => each.is_scored);
  return [images[recall(card.id)?.stays ?? 0], ...images].filter((each) => !removed.has(each.picture)).slice(0, 1);
}

function rowsOf(card, removed) {
  const { issue, images, suggested, rejected } = findingOf(card);
  const { choice, label = suggested } = recall(card.id) ?? {};
  if (!choice) return [];
  if (choice === "reject") return [rejected];
  if (issue === "label" && choice !== "remove") return [images[0].relabelled.replace(given.blank, () => asCell(label))];
  const stays = isOfCopies(card) ? staying(card, removed) : [];
  return images.filter((each) => !stays.includes(each)).map((each) => each.removed);
}

/** Write a label as a cell that no spreadsheet runs. */
function asCell(text) {
  const isFormula = /^(\s*[=+\-@]|[\t\r])/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function show() {
  const removed = removedAlone();
  for (const card of suspects) {
    const { choice = "", label = findingOf(card).suggested } = recall(card.id) ?? {};
    card.dataset.choice = choice;
    for (const button of all(".choices button", card)) button.ariaPressed = button.value === choice;
    one(".suggested", card)?.replaceChildren(label);
    if (isOfCopies(card)) showCopies(card, removed);
  }
  const open = suspects.filter((card) => !card.closest("details"));
  one("#decided").value = `${open.filter((card) => card.dataset.choice).length} of ${open.length} decided`;
  one("#undo").disabled = !undoable.length;
}

function showCopies(card, removed) {
  const stays = staying(card, removed);
  findingOf(card).images.forEach((image, at) => {
    const figure = all("figure", card)[at];
    const isRemoved = removed.has(image.picture);
    const isKept = !isRemoved && (stays.includes(image) || card.dataset.choice === "reject");
    figure.dataset.fate = isKept ? "stays" : "goes";
    one(".fate", figure).textContent = isKept ? "Stays" : isRemoved ? "Removed on another card" : "Goes";
    one(".swap", figure)?.toggleAttribute("hidden", isKept || isRemoved);
  });
}

async function choose(card, choice) {
  if (!card || !one(`.choices [value=${choice}]`, card)) return false;
  if (choice !== "relabel") {
    decide([card], { choice, stays: recall(card.id)?.stays });
    return true;
  }
  const { images, suggested } = findingOf(card);
  const free = { describeNew: (text) => `Label it ${text}`, text: suggested };
  const label = await pick(`The label of ${images[0].name}`, given.classes ?? [], given.classes ? {} : free);
  if (label !== undefined) decide([card], { choice, label });
  return label !== undefined;
}

async function chooseAndGoOn(choice) {
  const card = currentCard();
  // Where there is no label to change, accepting is what removes.
  const offered = choice === "remove" && card && !one("[value=remove]", card) ? "accept" : choice;
  if (!card) toast("No card is marked. Press J to mark the first one in view.");
  else if (await choose(card, offered)) move("j");
}

function swap(card) {
  const buttons = card ? all(".swap:not([hidden])", card) : [];
  (buttons.find((each) => +each.value > (recall(card.id)?.stays ?? 0)) ?? buttons[0])?.click();
}

function acceptTheRest(section) {
  const open = all(":scope > .cards > .suspect", section).filter((card) => !card.dataset.choice);
  const plain = open.filter((card) => !findingOf(card).needs_a_look);
  decide(plain, { choice: "accept" });
  if (open.length > plain.length) toast(`${counted(open.length - plain.length, "card")} left for you, where the labels differ.`);
}

// A browser would rename a second corrections.csv in silence, and the command would then train on the first.
let savedAs;

function save() {
  const removed = removedAlone();
  const rows = suspects.flatMap((card) => rowsOf(card, removed));
  savedAs = `corrections-${new Date().toLocaleString("sv").replace(/[-:]/g, "").replace(" ", "-")}.csv`;
  const href = URL.createObjectURL(new Blob([given.start, ...rows], { type: "text/csv" }));
  element("a", { href, download: savedAs }).click();
  one("#saved-as").textContent = savedAs;
  one("#folder").value = recall("folder") ?? "~/Downloads";
  showCommand();
  one("#saved").showModal();
}

function showCommand() {
  const word = `dataset.corrections=${one("#folder").value.trim().replace(/[\\/]*$/, "") || "."}/${savedAs}`;
  const quoted = given.is_windows ? `"${word}"` : `'${word.replaceAll("'", `'"'"'`)}'`;
  one("#command").textContent = `${given.command} ${/^[\w=.~/:-]+$/.test(word) ? word : quoted}`.trim();
}

function openCell(opened) {
  for (const button of all("#confusion table button")) {
    button.ariaExpanded = button === opened;
    document.getElementById(button.getAttribute("aria-controls")).hidden = button !== opened;
  }
}

function showThreshold(hundredths) {
  const [threshold, share, accuracy] = given.thresholds[Math.max(0, Math.min(hundredths, given.thresholds.length - 1))];
  const right = accuracy === null ? "" : `, and ${percent(accuracy, 1)} of those are right`;
  one("#threshold input").value = Math.round(100 * threshold);
  one("#threshold .cursor").setAttribute("transform", `translate(${300 * threshold})`);
  one("#threshold output").value = `At ${threshold.toFixed(2)}, ${percent(share, 1)} of the answers are kept${right}.`;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const card = target.closest(".suspect");
  if (button?.matches("#confusion table button")) openCell(button);
  if (button?.matches(".choices button")) choose(card, button.value);
  if (button?.matches(".all")) acceptTheRest(button.closest("section"));
  if (button?.matches(".swap")) {
    decide([card], { choice: "accept", stays: +button.value });
    card.focus();
  }
});
one("#save").onclick = save;
one("#undo").onclick = undo;
one("#copy").onclick = () => copy(one("#command").textContent);
one("#folder").oninput = ({ target }) => {
  remember("folder", target.value);
  showCommand();
};
window.addEventListener("storage", show);
onKeys({
  a: () => chooseAndGoOn("accept"),
  r: () => chooseAndGoOn("reject"),
  x: () => chooseAndGoOn("remove"),
  l: () => chooseAndGoOn("relabel"),
  w: () => swap(currentCard()),
  o: () => currentCard()?.querySelector("a.path")?.click(),
  u: undo,
  s: save,
});

if (given.thresholds) {
  const chart = one("#threshold svg");
  chart.onpointermove = ({ clientX }) => {
    showThreshold(Math.round(new DOMPoint(clientX).matrixTransform(chart.getScreenCTM().inverse()).x / 3));
  };
  one("#threshold input").oninput = ({ target }) => showThreshold(+target.value);
  showThreshold(90);
}
openCell(all("#confusion button.miss").sort((a, b) => b.textContent - a.textContent)[0]);
show();
