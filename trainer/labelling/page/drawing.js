// Draws `state`, which is the command's, and `screen`, which is this tab's.
const SKIPPED = -2;
const DISCARDED = -3;
const SET_ASIDE = new Map([[SKIPPED, "Skipped"], [DISCARDED, "Discarded"]]);
const FEWEST_SAMPLES = 10;
const GAP = 8;
const CAPTION = 24;
const SMALLEST = 96;

let state = { decided: new Map(), classes: [], lacking: {}, unreadable: [] };
let screen = { photos: [] }; // with `of`, `names` and `start` while it shows what has one decision
let isTurning = true; // the screen is being replaced, or has been there too briefly to be confirmed
const selected = new Set();
const saving = new Set();

const cards = () => all("#cards .card");
const titleOf = (decision) => SET_ASIDE.get(decision) ?? decision;
const isOpen = (card) => !state.decided.has(card.photo.name) && !saving.has(card.photo.name);
// A label that the file has lost outranks the model's, or confirming the screen would undo a correction.
const suggestionFor = (photo) => state.lacking[photo.name] ?? state.classes.find((name) => name === photo.suggested);
const namesWith = (decision) => [...state.decided].filter(([, each]) => each === decision).map(([name]) => name);

function tint(node, name) {
  node.classList.toggle("tinted", state.classes.includes(name));
  node.style.setProperty("--hue", 255 + 137.5 * state.classes.indexOf(name));
  return node;
}

function drawScreen() {
  selected.clear();
  one("#cards").replaceChildren(...screen.photos.map(cardOf));
  one("#cards").scrollTop = 0;
  one("#viewer").hidden = true;
  draw();
}

function cardOf(photo) {
  const image = element("img", { src: addressOf("photo", { name: photo.name }), alt: photo.name, onload: drawFooter, onerror: drawFooter });
  const zoom = element("button", { className: "zoom", tabIndex: -1 }, "Enlarge");
  const card = element("article", { className: "card", role: "option", tabIndex: -1, title: photo.name, photo }, image, element("p"), zoom);
  if (photo.copies) card.append(element("span", { className: "copies" }, `+${photo.copies} ${photo.copies > 1 ? "copies" : "copy"}`));
  return card;
}

/** Choose the columns under which a whole screen is in view, with the largest pictures. */
function fitCards() {
  const count = Math.max(screen.photos.length, 8);
  const [width, height] = [one("#stage").clientWidth - 12, one("#stage").clientHeight - 13];
  const heightIn = (columns) => height / Math.ceil(count / columns) - GAP;
  const side = (columns) => Math.min((width / columns - GAP) / 1.15, heightIn(columns) - CAPTION);
  const choices = Array.from({ length: Math.max(1, Math.floor(width / SMALLEST)) }, (_, at) => at + 1);
  const columns = choices.reduce((best, each) => (side(each) > side(best) ? each : best));
  one("#cards").style.cssText = `--columns: ${columns}; --height: ${Math.max(heightIn(columns), SMALLEST)}px`;
}

function draw() {
  cards().forEach(drawCard);
  drawClasses();
  drawViewer();
  drawNotices();
  showStatus();
  fitCards(); // into the room that the notices leave
  drawFooter();
}

function drawCard(card) {
  const { name, confidence } = card.photo;
  const decision = state.decided.get(name);
  const suggested = suggestionFor(card.photo);
  const doubt = suggested && !state.lacking[name] ? `${percent(confidence)}?` : "?";
  const [words, mark] = decision ? [titleOf(decision), "✓"] : [suggested ?? "", doubt];
  card.ariaSelected = selected.has(card);
  card.dataset.choice = { [SKIPPED]: "skip", [DISCARDED]: "remove" }[SET_ASIDE.has(decision) && decision] ?? "";
  card.classList.toggle("decided", Boolean(decision));
  card.classList.toggle("saving", saving.has(name));
  one("p", tint(card, decision ?? suggested)).replaceChildren(element("bdi", {}, words), element("span", {}, saving.has(name) ? "…" : mark));
}

let drawnClasses;
function drawClasses() {
  const counts = new Map([...state.classes, ...SET_ASIDE.keys()].map((name) => [name, 0]));
  for (const decision of state.decided.values()) counts.set(decision, counts.get(decision) + 1);
  const labelled = state.decided.size - counts.get(SKIPPED) - counts.get(DISCARDED);
  one("#total").textContent = `${labelled.toLocaleString("en")} labelled`;
  const drawn = JSON.stringify([[...counts], screen.of, state.unreadable.length]);
  if (drawn === drawnClasses) return; // or a button would lose the focus
  drawnClasses = drawn;

  const button = (className, ariaLabel, onclick, ...children) => element("button", { className, ariaLabel, title: ariaLabel, onclick }, ...children);
  const row = (decision, ...buttons) => {
    const number = button("number", `View ${titleOf(decision)}`, () => view(decision), counts.get(decision).toLocaleString("en"));
    return element("li", { ariaCurrent: screen.of === decision }, ...buttons, number);
  };
  const classes = state.classes.map((name, at) => {
    const key = element("kbd", {}, at < 10 ? `${(at + 1) % 10}` : "");
    const giving = button("name", `Give the class ${name}`, () => give(name), key, element("bdi", {}, name));
    return tint(row(name, giving, button("rename", `Rename or merge ${name}`, () => rename(name), "Rename")), name);
  });
  const others = [...SET_ASIDE].filter(([decision]) => counts.get(decision)).map(([decision, title]) => row(decision, button("name", title, () => view(decision), title)));
  if (state.unreadable.length) {
    const open = () => one("#unreadable").showModal();
    others.push(element("li", {}, button("name", "Unusable files", open, "Unusable files"), button("number", "View unusable files", open, `${state.unreadable.length}`)));
    one("#unreadable ul").replaceChildren(...state.unreadable.map((reason) => element("li", {}, reason)));
  }
  one("#classes").replaceChildren(...classes);
  one("#set-aside").replaceChildren(...others);
}

/** Return the cards that Enter confirms. A photo that has not been shown is never among them. */
function confirmable() {
  const bottom = one("#stage").getBoundingClientRect().bottom;
  const isShown = (card) => one("img", card).naturalWidth && isInView(card) && card.getBoundingClientRect().bottom < bottom + CAPTION;
  return cards().filter((card) => isOpen(card) && suggestionFor(card.photo) && isShown(card));
}

function drawFooter() {
  const open = cards().filter(isOpen);
  const isSuggested = open.some((card) => suggestionFor(card.photo));
  let hint = isSuggested ? "Correct the wrong ones, then confirm the rest." : "Select photos of one kind, and give them a class.";
  let action = isSuggested ? `Confirm ${confirmable().length}` : `Skip ${open.length}`;
  if (screen.of) {
    hint = `${titleOf(screen.of)}: ${screen.start + 1} to ${screen.start + screen.photos.length} of ${screen.names.length}`;
    action = "Next page";
  }
  if (!one("#viewer").hidden) hint = "The arrows move on, and Esc or a click goes back.";
  if (selected.size) action = `Label ${selected.size}…`;
  const isLoading = all("#cards img").some((image) => !image.complete);
  one("#hint").textContent = selected.size ? `${selected.size} selected` : hint;
  one("#go-on span").textContent = action;
  one("#go-on").classList.toggle("primary", isSuggested || Boolean(screen.of || selected.size));
  one("#go-on").disabled = isTurning || isLoading || !one("#viewer").hidden;
  one("#go-on").hidden = screen.start + given.count >= screen.names?.length;
  one("#back").hidden = !screen.of;
  one("#undo").disabled = !undoable.length;
}

function drawViewer() {
  const card = currentCard();
  if (one("#viewer").hidden || !card) return;
  const address = addressOf("photo", { name: card.photo.name, large: "" });
  // A new element, as the old one would show the last photo under this one's name while it loads.
  if (one("#viewer img").getAttribute("src") !== address) one("#viewer img").replaceWith(element("img", { src: address, alt: "" }));
  const caption = [...one("p", card).children].map((each) => each.textContent).join(" ");
  one("#viewer figcaption").replaceChildren(element("b", {}, caption), element("span", { className: "path" }, card.photo.name));
}

function drawNotices() {
  const isReading = state.read < state.total;
  one("#reading").hidden = !isReading;
  if (isReading) Object.assign(one("#reading progress"), { max: state.total, value: state.read });
  one("#reading span").textContent = `${state.read?.toLocaleString("en")} of ${counted(state.total ?? 0, "photo")} read`;
  const lacking = Object.keys(state.lacking).length;
  one("#lacking").hidden = !lacking;
  one("#lacking span").textContent = `${given.file} was changed elsewhere, and now lacks ${counted(lacking, "label")} that you gave here.`;
  one("footer").hidden = !screen.photos.length;
  one("#empty").hidden = screen.photos.length > 0;
  one("#empty h1").textContent = isReading ? "More photos are being read" : "Every photo is decided";
  one("#empty p").textContent = isReading ? "They will appear here." : "Your labels are saved. To go over a class again, click its count.";
  one("#empty button").hidden = isReading;
}

function drawEstimate(estimate, areSomeLeft) {
  const [accuracy, low, high, samples] = estimate ?? [];
  const isKnown = samples >= FEWEST_SAMPLES;
  one("#estimate").hidden = !isKnown && !areSomeLeft;
  for (const note of all(".picked")) note.hidden = !isKnown || !areSomeLeft;
  one("#accuracy").textContent = isKnown ? percent(accuracy) : "";
  one("#interval").hidden = !isKnown;
  one("#interval").style.cssText = `--low: ${percent(low)}; --middle: ${percent(accuracy)}; --high: ${percent(high)}`;
  one("#basis").textContent = isKnown
    ? `Likely ${percent(low)} to ${percent(high)}, going by ${samples} photos drawn at random.`
    : "An estimate appears after a few screens, from photos that are drawn at random.";
}
