// Finds text in a run or a conversation. Only the chosen step is in the document, so the others' templates are read.

const RECORDED = ".text, .fields dt, .settings code, .notice, .call b, .json, .summary .mono";
const MOST_HITS = 1000;
const AROUND = 24;
const indexes = new WeakMap();

// Any white space matches any other, and 1002 matches 1,002.
function sought() {
  const text = view.querySelector(".find")?.value.trim();
  if (!text) return null;
  const literal = text.replace(/(?<=\d),(?=\d)/g, "").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(literal.replace(/\s+/g, "\\s+").replace(/(?<=\d)(?=\d)/g, ",?"), "gi");
}

// A message is searched with the first model call that was given it, and not with each that repeats it.
function newMessages(step) {
  const [first, stop] = JSON.parse(step.dataset.new ?? "[0, 0]");
  const pool = view.querySelector(".messages").children;
  return Array.from({ length: stop - first }, (_, i) => pool[first + i].content);
}

function indexOf(step) {
  if (!indexes.has(step)) {
    const nodes = [step.nextElementSibling.content, ...newMessages(step)].flatMap((each) => all(RECORDED, each));
    nodes.sort((a, b) => a.matches(".json") - b.matches(".json"));
    const row = `${step.firstElementChild.title} ${step.textContent}`.toLowerCase();
    indexes.set(step, { row, places: nodes.map((node) => ({ node, text: node.textContent })) });
  }
  return indexes.get(step);
}

function excerpt({ node, text }, pattern) {
  const [{ 0: match, index }] = text.matchAll(pattern);
  const label = node.closest(".passage")?.firstElementChild.textContent ?? node.closest("[data-place]")?.dataset.place;
  const before = (index > AROUND ? "…" : "") + text.slice(Math.max(0, index - AROUND), index);
  const line = element("span", "excerpt", "");
  if (label) line.append(element("i", "", label));
  line.append(before, element("mark", "hit", match), text.substr(index + match.length, 4 * AROUND));
  return line;
}

// A step stays in the list if it holds the text, or if its row has each word, as in "tool error".
function filterSteps(pattern) {
  const words = view.querySelector(".find").value.toLowerCase().split(/\s+/);
  for (const line of all(".excerpt", view)) line.remove();
  for (const step of all(".step", view)) {
    const { row, places } = indexOf(step);
    const place = pattern && places.find(({ text }) => text.search(pattern) >= 0);
    if (place && !step.matches(".entire")) step.querySelector(".gist").before(excerpt(place, pattern));
    step.parentElement.hidden = !place && !words.every((word) => row.includes(word));
  }
}

const pane = () => view.querySelector(".detail") ?? view.querySelector(".turns");

function markHits(pattern) {
  for (const hit of all("mark.hit", pane())) {
    const parent = hit.parentNode;
    hit.replaceWith(hit.textContent);
    parent.normalize();
  }
  if (!pattern) return;
  const texts = [];
  const walker = document.createTreeWalker(pane(), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) if (walker.currentNode.data.search(pattern) >= 0) texts.push(walker.currentNode);
  let room = MOST_HITS;
  for (const text of texts.filter((each) => each.parentElement.closest(RECORDED))) {
    const matches = [...text.data.matchAll(pattern)].slice(0, room);
    room -= matches.length;
    for (const { 0: match, index } of matches.reverse()) {
      const found = text.splitText(index);
      found.splitText(match.length);
      found.replaceWith(element("mark", "hit", match));
    }
  }
}

// A message is in the page twice, for reading and as JSON, and the style decides which shows.
const shownHits = () =>
  all("mark.hit", pane()).filter((hit) => getComputedStyle(hit.closest(".json, .passage") ?? hit).display !== "none");

function showCount() {
  const [hits, steps] = [shownHits(), all(".step:not(.entire)", view)];
  const at = hits.findIndex((hit) => hit.matches(".current"));
  const count = (n) => n.toLocaleString("en");
  const total = count(hits.length) + (hits.length < MOST_HITS ? "" : " or more");
  const inSteps = `${count(steps.filter((step) => !step.parentElement.hidden).length)} of ${count(steps.length)} steps`;
  const inText = at < 0 ? `${total} found` : `${count(at + 1)} of ${total}`;
  view.querySelector(".find-count").textContent = !sought() ? "" : steps.length ? inSteps : inText;
}

function reveal(hit) {
  pane().querySelector(".current")?.classList.remove("current");
  hit.classList.add("current");
  for (let fold = hit.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  hit.scrollIntoView({ block: "center" });
}

function find() {
  if (view.querySelector(".step")) filterSteps(sought());
  markHits(sought());
  showCount();
}

// The next hit in what is shown, and after the last of those, the next step that has one.
function nextHit(by) {
  const [hits, steps] = [shownHits(), all("li:not([hidden]) > .step", view)];
  const at = hits.findIndex((hit) => hit.matches(".current"));
  const next = at < 0 ? hits.at(Math.min(0, by)) : (hits[at + by] ?? (!steps.length && hits.at(Math.min(0, by))));
  const chosen = steps.findIndex((step) => step.matches("[aria-current]"));
  if (next) reveal(next);
  else if (steps.length) {
    go(steps.at(chosen < 0 ? Math.min(0, by) : (chosen + by) % steps.length).dataset.step, "replaceState");
    if (by < 0) shownHits().slice(-1).forEach(reveal);
  }
  showCount();
}
