"use strict";
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const given = JSON.parse(one("#given").textContent);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

/** Make an element. Children that are strings stay text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function toast(text) {
  one("#toast").value = text;
  one("#toast").animate({ opacity: [1, 1, 0], offset: [0, 0.9, 1] }, 4000);
}

function copy(text) {
  navigator.clipboard.writeText(text).then(
    () => toast("Copied."),
    () => toast("The browser does not allow copying. Select the text, and copy it yourself."),
  );
}

/** Tell whether the middle of a card can be seen, or all of the window is inside it. */
function isInView(card) {
  const { top, bottom, height } = card.getBoundingClientRect();
  const start = one("nav").getBoundingClientRect().bottom;
  const seen = Math.min(bottom, innerHeight) - Math.max(top, start);
  return card.checkVisibility() && seen > 0.5 * Math.min(height, innerHeight - start);
}

/** Return the card that has the focus. One that was scrolled away does not count, so no key acts on it unseen. */
function currentCard() {
  const card = document.activeElement.closest("article.card");
  return card && isInView(card) ? card : undefined;
}

const STEPS = { j: 1, arrowright: 1, k: -1, arrowleft: -1, arrowdown: 1, arrowup: -1 };

/** Move the focus as a key of STEPS says, or else to the first card in view. Return the card that gets it. */
function move(key) {
  const cards = all("article.card").filter((each) => each.checkVisibility());
  const from = currentCard();
  let to = cards.find(isInView) ?? cards.find((each) => each.getBoundingClientRect().top > 0);
  if (from) {
    const at = cards.indexOf(from);
    const ahead = STEPS[key] > 0 ? cards.slice(at + 1) : cards.slice(0, at).reverse();
    to = key === "arrowdown" || key === "arrowup" ? inNextRow(from, ahead) : ahead[0];
  }
  to?.focus({ preventScroll: true });
  to?.scrollIntoView({ block: "nearest" });
  return to;
}

function inNextRow(from, ahead) {
  const others = ahead.filter((each) => each.offsetTop !== from.offsetTop);
  const distance = (each) => Math.abs(each.offsetLeft - from.offsetLeft);
  return others.filter((each) => each.offsetTop === others[0].offsetTop).sort((a, b) => distance(a) - distance(b))[0];
}

/** Return a key's name, such as "x" or "ctrl+z". Digits, and letters of other scripts, are named by their place. */
function keyOf(event) {
  const isByPlace = /^Digit/.test(event.code) || (/^Key/.test(event.code) && event.key > "~");
  const name = (isByPlace ? event.code.at(-1) : event.key).toLowerCase();
  return event.ctrlKey || event.metaKey ? `ctrl+${name}` : name;
}

/** Run `actions` by the names of their keys. Holding a key repeats a move, and never a decision. */
function onKeys(actions) {
  const moves = Object.fromEntries(Object.keys(STEPS).map((key) => [key, () => move(key)]));
  const known = { ...moves, "?": () => one("#keys").showModal(), "ctrl+z": actions.u, ...actions };
  document.addEventListener("keydown", (event) => {
    const key = keyOf(event);
    const isPress = (key === "enter" || key === " ") && event.target.matches("button, a, summary");
    if (event.altKey || event.defaultPrevented || !known[key] || event.target.closest("dialog[open], input")) return;
    if (isPress && !event.repeat) return;
    event.preventDefault();
    if (!event.repeat || key in STEPS) known[key](event);
  });
}

/**
 * Ask for one of `names`, which typing narrows down. With `describeNew`, which words that option, any other text can
 * be given too. The answer is undefined if the user cancels.
 */
function pick(title, names, { describe = (name) => name, describeNew, isNewFirst = false, text = "" } = {}) {
  const dialog = one("#picker");
  const input = one("input", dialog);
  const folded = (name) => name.toLowerCase().replace(/\s+/g, " ");
  let options, chosen;

  function choose(at) {
    chosen = at;
    all("#options > div").forEach((each, place) => (each.ariaSelected = place === chosen));
    one(`#option-${chosen}`)?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `option-${chosen}`);
  }

  return new Promise((resolve) => {
    function answer(name) {
      resolve(name);
      dialog.close();
    }
    input.oninput = () => {
      const typed = input.value.normalize().replace(/\s+/g, " ").trim();
      const rank = (name) => (folded(name) === folded(typed) ? -1 : folded(name).indexOf(folded(typed)));
      options = names.filter((name) => folded(name).includes(folded(typed))).sort((a, b) => rank(a) - rank(b));
      if (describeNew && typed && !options.some((name) => rank(name) < 0)) options[isNewFirst ? "unshift" : "push"](typed);
      const rows = options.map((name, at) => {
        const words = names.includes(name) ? describe(name) : describeNew(name);
        return element("div", { id: `option-${at}`, role: "option", onclick: () => answer(name) }, words);
      });
      one("#options").replaceChildren(...rows);
      choose(0);
    };
    input.onkeydown = (event) => {
      if (event.isComposing || !["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) return;
      event.preventDefault();
      if (!options.length) return;
      if (event.key === "Enter") answer(options[chosen]);
      else choose((chosen + STEPS[keyOf(event)] + options.length) % options.length);
    };
    dialog.onclose = () => dialog.open || resolve();
    one("h2", dialog).textContent = title;
    input.value = text;
    input.placeholder = describeNew ? "Type a name" : "Type to search";
    dialog.showModal();
    input.select();
    input.oninput();
  });
}

for (const dialog of all("dialog")) {
  dialog.addEventListener("mousedown", ({ clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (clientX < left || clientX > right || clientY < top || clientY > bottom) dialog.close();
  });
}
one("#show-keys").onclick = () => one("#keys").showModal();
