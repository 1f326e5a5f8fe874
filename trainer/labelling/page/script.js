{% include "connection.js" %}
{% include "drawing.js" %}

const GLANCE = 500; // milliseconds before a new screen can be confirmed, so that a double press confirms one
const undoable = [];
let usesMouse = false;
let labelling; // the screen that was left for a view
let anchor; // the card from which Shift selects
let dragSelects; // whether the drag under way selects or deselects

function take(answer) {
  state = { ...answer, decided: new Map(Object.entries(answer.decided)) };
  draw();
}

function turnTo(next) {
  screen = next;
  isTurning = true;
  drawScreen();
  if (!usesMouse) (cards().find(isOpen) ?? cards()[0])?.focus();
  pause(GLANCE).then(() => {
    if (screen === next) isTurning = false;
    drawFooter();
  });
}

async function nextScreen() {
  one("main").ariaBusy = true;
  const { photos, estimate } = await ask("screen");
  one("main").ariaBusy = false;
  drawEstimate(estimate, photos.length > 0);
  if (screen.of) labelling = { photos }; // a view was opened meanwhile
  else turnTo({ photos });
}

const isFinished = () => !screen.of && screen.photos.every((photo) => state.decided.has(photo.name));

/** Tell whether a decision can be made now. None is taken that could not be saved. */
function isReady() {
  if (trouble) toast("Nothing can be saved just now.");
  return !trouble;
}

/**
 * Save a change, and go on when the screen is finished. `plan` gives the change when its turn has come: each photo's
 * name with its old and new decision, and the classes if they change. The command leaves any photo whose decision is
 * no longer the old one, so that nothing made elsewhere is overwritten unseen.
 */
function save(names, plan, { isUndoing = false } = {}) {
  const shown = screen;
  unsaved += 1;
  names.forEach((name) => saving.add(name));
  draw();
  return inTurn(async () => {
    const [change, classes] = [plan(), state.classes];
    const answer = await ask("change", change);
    unsaved -= 1;
    names.forEach((name) => saving.delete(name));
    if (!answer) return draw();
    if (!isUndoing) {
      const made = change.photos.filter(([name]) => !answer.left.includes(name));
      const photos = made.map(([name, old]) => [name, old, answer.decided[name] ?? null]);
      undoable.push({ photos, classes: change.classes && classes, screen: names.length && shown });
    }
    take(answer);
    if (answer.left.length) toast(`${counted(answer.left.length, "photo")} had been decided elsewhere, and stayed so.`);
    if (!isUndoing && isFinished() && !unsaved) await nextScreen();
  });
}

async function undo() {
  await queue;
  const last = isReady() && undoable.pop();
  if (!last) return;
  const photos = last.photos.map(([name, old, made]) => [name, made, old]);
  await save([], () => ({ photos, classes: last.classes }), { isUndoing: true });
  if (last.screen && last.screen !== screen) turnTo(last.screen);
  if (last.screen && !usesMouse) cards().find((card) => card.photo.name === photos[0]?.[0])?.focus();
  toast("Undone.");
}

/** Return the cards that an action is for: the selected ones, or else the marked one. */
function targets() {
  const found = selected.size && one("#viewer").hidden ? cards().filter((card) => selected.has(card)) : [currentCard()].filter(Boolean);
  if (!found.length) toast("Select some photos first.");
  return found;
}

function decide(chosen, decisionOf, newClass) {
  const isGoing = !screen.of && one("main").ariaBusy === "true";
  if (!chosen.length || isGoing || !isReady()) return;
  const photos = chosen.map((card) => card.photo);
  const open = new Set(chosen.filter(isOpen).map((card) => card.photo));
  const changeOf = (photo) => [photo.name, (!open.has(photo) && state.decided.get(photo.name)) || null, decisionOf(photo)];
  selected.clear();
  save(photos.map((photo) => photo.name), () => ({ photos: photos.map(changeOf), classes: newClass && [...state.classes, newClass] }));
  const later = cards().slice(cards().indexOf(chosen.at(-1)) + 1);
  if (usesMouse && one("#viewer").hidden) document.activeElement.blur();
  else (screen.of ? later[0] : (later.find(isOpen) ?? cards().find(isOpen)))?.focus();
}

const give = (decision, chosen = targets()) => decide(chosen, () => decision, isNew(decision) ? decision : undefined);
const isNew = (decision) => typeof decision === "string" && !state.classes.includes(decision);
const accept = () => decide(targets().filter((card) => isOpen(card) && suggestionFor(card.photo)), suggestionFor);

function goOn() {
  if (one("#go-on").disabled || one("#go-on").hidden || !isReady()) return;
  if (selected.size) return label();
  if (screen.of) return view(screen.of, screen.names, screen.start + given.count);
  const open = cards().filter(isOpen);
  if (open.some((card) => suggestionFor(card.photo))) decide(confirmable(), suggestionFor);
  else give(SKIPPED, open);
  cards().find(isOpen)?.scrollIntoView();
}

async function label() {
  const chosen = targets();
  const name = chosen.length && (await pick(`The class of ${counted(chosen.length, "photo")}`, state.classes, { describeNew }));
  if (name) give(name, chosen);
}

const describeNew = (name) => `New class: ${name}`;

async function addClass() {
  const name = await pick("A new class", state.classes, { describeNew, isNewFirst: true });
  if (name && selected.size) give(name);
  else if (name && isNew(name) && isReady()) save([], () => ({ photos: [], classes: [...state.classes, name] }));
}

async function rename(old) {
  if (old === undefined) return;
  const others = state.classes.filter((name) => name !== old);
  const words = { describe: (name) => `Merge it into ${name}`, describeNew: (name) => `Rename it ${name}`, isNewFirst: true };
  const name = await pick(`Rename or merge ${old}`, others, words);
  if (!name || name === old || !isReady()) return;
  const classes = () => (isNew(name) ? state.classes.map((each) => (each === old ? name : each)) : state.classes.filter((each) => each !== old));
  await save([], () => ({ photos: namesWith(old).map((photo) => [photo, old, name]), classes: classes() }));
  if (screen.of === old) view(name);
  else if (screen.photos.some((photo) => photo.suggested)) inTurn(nextScreen);
}

function view(decision, names = namesWith(decision).reverse(), start = 0) {
  if (!names.length) return toast("It has no photos yet.");
  if (!screen.of) labelling = screen;
  turnTo({ of: decision, names, start, photos: names.slice(start, start + given.count).map((name) => ({ name })) });
}

async function pickAndView() {
  const decisions = [...state.classes, ...SET_ASIDE.keys()];
  const titles = decisions.map((each) => (SET_ASIDE.has(each) ? `(${titleOf(each)})` : each));
  const title = await pick("View the photos of", titles);
  if (title) view(decisions[titles.indexOf(title)]);
}

function goBack() {
  turnTo(labelling);
  if (isFinished()) inTurn(nextScreen);
}

function escape() {
  if (!one("#viewer").hidden) enlarge();
  else if (selected.size) select([...selected], false);
  else if (screen.of) goBack();
}

function enlarge() {
  if (one("#viewer").hidden && !currentCard()) (cards().find((card) => selected.has(card)) ?? cards()[0])?.focus();
  one("#viewer").hidden = !one("#viewer").hidden || !currentCard();
  draw();
}

function select(chosen, isSelected = true) {
  for (const card of chosen.filter(Boolean)) isSelected ? selected.add(card) : selected.delete(card);
  draw();
}

function between(from, to) {
  const places = [from, to].map((card) => cards().indexOf(card));
  return places.includes(-1) ? [to] : cards().slice(Math.min(...places), Math.max(...places) + 1);
}

function settleLacking(isRestored) {
  const changeOf = ([name, was]) => (isRestored ? [name, null, was] : [name, was, null]);
  if (isReady()) save([], () => ({ photos: Object.entries(state.lacking).map(changeOf) }));
}

let seen; // what the last look at the state found, so that an empty screen is asked for again only after a change

async function keepInStep() {
  for (;;) {
    await inTurn(async () => {
      take(await ask("state"));
      for (const image of all("#cards img")) if (image.complete && !image.naturalWidth) image.src += "";
      const mayHaveMore = screen.photos.length || seen !== `${state.read} ${state.decided.size}`;
      seen = `${state.read} ${state.decided.size}`;
      if (isFinished() && mayHaveMore && !unsaved) await nextScreen();
    });
    await pause(1500);
  }
}

one("#cards").onmousedown = (event) => {
  const card = event.target.closest(".card");
  if (!card || event.button) return;
  event.preventDefault();
  card.focus();
  if (event.target.matches(".zoom")) return enlarge();
  dragSelects = event.shiftKey || !selected.has(card);
  select(event.shiftKey ? between(anchor, card) : [card], dragSelects);
  anchor = card;
};
one("#cards").onmouseover = (event) => {
  if (event.buttons !== 1) dragSelects = undefined;
  if (dragSelects !== undefined) select([event.target.closest(".card")], dragSelects);
};
one("#cards").ondblclick = enlarge;
one("#cards").onscroll = drawFooter;
one("#cards").addEventListener("focusin", drawViewer);
one("#viewer").onclick = enlarge;
// A click beside the cards leaves the mark on its card, and Enter to the screen.
for (const part of all("nav, aside, footer, #viewer")) part.onmousedown = (event) => event.preventDefault();
document.addEventListener("pointerdown", () => (usesMouse = true), true);
document.addEventListener("keydown", ({ target }) => target.closest("dialog") || (usesMouse = false), true);
new ResizeObserver(fitCards).observe(one("#stage"));

const showTraining = () => one("#train").showModal();
const buttons = {
  undo,
  label,
  enlarge,
  add: addClass,
  skip: () => give(SKIPPED),
  discard: () => give(DISCARDED),
  back: goBack,
  "go-on": goOn,
  "show-train": showTraining,
  finish: showTraining,
  copy: () => copy(one("#command").textContent),
  restore: () => settleLacking(true),
  forget: () => settleLacking(false),
};
for (const [id, action] of Object.entries(buttons)) one(`#${id}`).onclick = () => action();

const stepping = (key) => (event) => {
  const [from, to] = [currentCard(), move(key)];
  if (event.shiftKey && to) select(between(from, to));
};
onKeys({
  ...Object.fromEntries(Object.keys(STEPS).map((key) => [key, stepping(key)])),
  ...Object.fromEntries([..."1234567890"].map((key, at) => [key, () => at < state.classes.length && give(state.classes[at])])),
  " ": () => select([currentCard()], !selected.has(currentCard())),
  "ctrl+a": () => select(screen.of ? cards() : cards().filter(isOpen)),
  enter: goOn,
  escape,
  a: accept,
  l: label,
  s: buttons.skip,
  x: buttons.discard,
  o: enlarge,
  n: addClass,
  r: async () => rename(await pick("Rename or merge which class?", state.classes)),
  v: pickAndView,
  t: showTraining,
  u: undo,
});
drawEstimate(null, true);
keepInStep();
