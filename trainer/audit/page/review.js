"use strict";
const audit = JSON.parse(document.getElementById("audit").textContent);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const suspects = all(".suspect");
const stops = all("article.card");
const storageKey = `trainer audit ${audit.id}`;

for (const image of all("img[data-picture]")) {
  image.loading = "lazy";
  image.src = audit.pictures[image.dataset.picture];
}

function mark(card, choice) {
  card.dataset.choice = choice;
  for (const button of all(".choices button", card)) button.setAttribute("aria-pressed", button.value === choice);
}

function tally() {
  const choices = suspects.map((card) => card.dataset.choice);
  document.getElementById("decided").value = `${choices.filter(Boolean).length} of ${suspects.length} decided`;
  try {
    localStorage.setItem(storageKey, JSON.stringify(choices));
  } catch {
    // A browser may keep nothing for a file, and then a reload starts afresh.
  }
}

function remembered() {
  try {
    return JSON.parse(localStorage.getItem(storageKey)) ?? [];
  } catch {
    return [];
  }
}

function save() {
  const rows = suspects.map((card) => JSON.parse(card.dataset.choices)[card.dataset.choice] ?? "");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([audit.start, ...rows], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
}

function move(card, step) {
  const inView = () => stops.find((each) => each.getBoundingClientRect().top >= 0);
  (card ? stops[stops.indexOf(card) + step] : inView())?.focus();
}

function openCell(opened) {
  for (const button of all("#confusion table button")) {
    button.setAttribute("aria-expanded", button === opened);
    document.getElementById(button.getAttribute("aria-controls")).hidden = button !== opened;
  }
}

document.addEventListener("click", ({ target }) => {
  const card = target.closest(".suspect");
  if (target.id === "save") save();
  if (target.matches("#confusion table button")) openCell(target);
  if (target.matches(".choices button")) mark(card, card.dataset.choice === target.value ? "" : target.value);
  if (target.matches(".all")) {
    for (const each of all(".suspect", target.closest("section"))) mark(each, each.dataset.choice || "accept");
  }
  tally();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const card = document.activeElement.closest("article.card");
  const key = event.key.toLowerCase();
  const choice = { a: "accept", r: "reject", x: "remove" }[key];
  if (key === "j" || (card && key === "arrowright")) move(card, 1);
  else if (key === "k" || (card && key === "arrowleft")) move(card, -1);
  else if (key === "s") save();
  else if (key === "o") card?.querySelector("a.path")?.click();
  else if (choice && card?.matches(".suspect")) {
    // Where there is no label to change, accepting is what removes.
    mark(card, choice in JSON.parse(card.dataset.choices) ? choice : "accept");
    tally();
    move(card, 1);
  } else return;
  event.preventDefault();
});

const earlier = remembered();
suspects.forEach((card, at) => mark(card, earlier[at] ?? ""));
tally();
const misses = all("#confusion button.miss").sort((one, other) => other.textContent - one.textContent);
openCell(misses[0]);
