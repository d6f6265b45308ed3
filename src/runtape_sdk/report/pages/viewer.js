// Recorded text reaches the page only through the templates. This script moves their nodes, and never makes markup.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const element = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
const views = all(".view");
const FIRST_MESSAGES = 2;
const LAST_MESSAGES = 30;
let view = views[0];

// A sandboxed frame, as in a notebook, has neither storage nor a history.
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  attempt(() => localStorage.setItem("runtape-theme", root.dataset.theme));
}

async function copy(button) {
  const source = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source); // a notebook's frame is not given the clipboard
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Between single quotes a shell takes everything as it is, except a single quote.
function rewordCommand(input) {
  const command = input.parentElement.querySelector("pre");
  const claim = input.value.replace(/\p{Cc}/gu, " ").trim();
  command.textContent = claim ? `${command.dataset.start} '${claim.replaceAll("'", `'"'"'`)}'` : command.dataset.given;
}

function fillContext(context, step) {
  const pool = view.querySelector(".messages").children;
  const numbers = JSON.parse(context.dataset.messages).flatMap(([first, stop]) =>
    Array.from({ length: stop - first }, (_, i) => first + i),
  );
  const copies = (some) => some.map((number) => pool[number].content.cloneNode(true));
  const middle = numbers.slice(FIRST_MESSAGES, -LAST_MESSAGES);
  const [pattern, fresh] = [sought(), new Set(newMessages(step))];
  const isFound = (number) => fresh.has(pool[number].content) && pool[number].content.textContent.search(pattern) >= 0;
  if (middle.length < 10 || (pattern && middle.some(isFound))) return context.append(...copies(numbers));
  const more = element("button", "more", `Show the ${middle.length.toLocaleString("en")} messages between`);
  more.addEventListener("click", () => {
    more.replaceWith(...copies(middle));
    markHits(sought());
  });
  context.append(...copies(numbers.slice(0, FIRST_MESSAGES)), more, ...copies(numbers.slice(-LAST_MESSAGES)));
}

function showStep(step) {
  const last = view.querySelector(".step[aria-current]");
  last?.removeAttribute("aria-current");
  if (last) last.tabIndex = -1;
  step.setAttribute("aria-current", "step");
  step.tabIndex = 0;
  const detail = view.querySelector(".detail");
  detail.replaceChildren(step.nextElementSibling.content.cloneNode(true));
  all(".context", detail).forEach((context) => fillContext(context, step));
  for (const box of all(".as-json", detail)) box.checked = root.classList.contains("raw");
  detail.scrollTop = 0;
  // The transcript opens at the step that was last looked at.
  const from = last && all(".at", detail).find((link) => link.hash === last.hash);
  if (from) detail.scrollTop = from.getBoundingClientRect().top - detail.getBoundingClientRect().top - detail.clientHeight / 3;
  markHits(sought());
  if (sought()) shownHits().slice(0, 1).forEach(reveal);
  const list = step.closest(".steps");
  const [row, box] = [step.getBoundingClientRect(), list.getBoundingClientRect()];
  const far = row.bottom < box.top - row.height || row.top > box.bottom + row.height;
  const beyond = Math.min(0, row.top - box.top) + Math.max(0, row.bottom - box.bottom);
  list.scrollTop += far ? row.top - box.top - box.height / 2 : beyond;
}

function route(anchor) {
  const step = all(".step").find((each) => each.dataset.step === anchor);
  const target = step ?? document.getElementById(anchor);
  const next = target?.closest(".view") ?? views[0];
  if (next !== view) scrollTo(0, 0);
  view = next;
  for (const each of views) each.hidden = each !== view;
  for (const tab of all('.bar nav a[href^="#"]')) {
    if (tab.hash === `#${view.id}`) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  const chosen = step ?? view.querySelector(".step[data-first]") ?? view.querySelector(".step");
  if (chosen) showStep(chosen);
  if (target?.matches(".turn")) target.scrollIntoView();
}

function go(anchor, how = "pushState") {
  attempt(() => history[how](null, "", `${location.href.split("#")[0]}#${anchor}`));
  route(anchor);
}

function move(by) {
  const rows = all("li:not([hidden]) > .step, .row-link", view);
  const at = rows.findIndex((row) => row.matches(".step[aria-current], .row-link:focus"));
  const row = rows[Math.max(0, Math.min(rows.length - 1, at + by))];
  if (row?.dataset.step) go(row.dataset.step, "replaceState");
  row?.focus({ preventScroll: Boolean(row.dataset.step) });
}

addEventListener("click", (event) => {
  if (event.target.closest(".theme")) return switchTheme();
  if (event.target.matches(".copy")) return copy(event.target);
  if (event.target.matches("[data-by]")) return nextHit(Number(event.target.dataset.by));
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches(".skip")) document.querySelector("main").focus();
  else go(link.getAttribute("href").slice(1));
});

addEventListener("input", ({ target }) => {
  if (target.matches(".as-json")) root.classList.toggle("raw", target.checked);
  if (target.matches(".find")) find();
  if (target.matches(".claim")) rewordCommand(target);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { key, target } = event;
  const typing = target.matches('input:not([type="checkbox"]), select');
  const inList = target.matches(".step, .row-link");
  const actions = typing
    ? { Escape: () => target.blur(), ...(target.matches(".find") && { Enter: () => nextHit(event.shiftKey ? -1 : 1) }) }
    : {
        j: () => move(1),
        k: () => move(-1),
        t: switchTheme,
        "/": () => (view.querySelector("[type=search]") ?? document.querySelector(".bar input"))?.focus(),
        ...(inList && { ArrowDown: () => move(1), ArrowUp: () => move(-1) }),
        ...(inList && { Home: () => move(-Infinity), End: () => move(Infinity) }),
      };
  if (!Object.hasOwn(actions, key)) return;
  event.preventDefault();
  actions[key]();
});

addEventListener("hashchange", () => route(location.hash.slice(1)));

const theme = attempt(() => localStorage.getItem("runtape-theme"));
if (theme) root.dataset.theme = theme;
// It waits for find.js, which follows. A link from a trace says what to find.
queueMicrotask(() => {
  const [box, text] = [view.querySelector(".find"), new URLSearchParams(location.search).get("find")];
  if (box && text) {
    box.value = text;
    find();
  }
  route(location.hash.slice(1));
});
